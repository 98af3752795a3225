"""What the names of a table's metadata files say about its logs. One listing serves all logs."""

import re
from collections import defaultdict
from collections.abc import Sequence

from ctingest.jobs import SinkHandle
from ctingest.notes import Cutoff

# It starts with the short hash of the log's URL, and the head's size.
_HEAD = re.compile(r"([0-9a-f]{16})-([0-9]{1,19})-.*")


async def read_cutoffs(sinks: Sequence[SinkHandle]) -> dict[str, list[Cutoff]]:
    """By the short hash of each log."""
    cutoffs = defaultdict(list)
    for cutoff in filter(None, map(Cutoff.parse, await _names(sinks, Cutoff.FOLDER))):
        cutoffs[cutoff.log_hash].append(cutoff)
    return dict(cutoffs)


async def read_head_sizes(sinks: Sequence[SinkHandle]) -> dict[str, int]:
    """The size of each log's largest stored head, by the log's short hash."""
    heads = filter(None, map(_HEAD.fullmatch, await _names(sinks, "heads")))
    return dict(sorted((head[1], int(head[2])) for head in heads))


async def _names(sinks: Sequence[SinkHandle], folder: str) -> list[str]:
    names: list[str] = []
    for sink in sinks:
        if sink.table is not None:
            names += await sink.call("list its metadata", sink.table.folder(folder).sizes)
    return names
