"""What the names of a table's metadata files say about its logs. One listing serves all logs.

A cutoff, `cutoffs/LOG-INDEX-MILLISECONDS.json`, says that every entry of a log below the index was
logged before that time. A head is `heads/LOG-SIZE-...`. LOG is the short hash of the log's URL.
"""

import json
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from ctingest import disk
from ctingest._sink.handle import SinkHandle
from ctingest.notes.following import CUTOFFS

_VERSION = 1
_CUTOFF = re.compile(r"([0-9a-f]{16})-([0-9]{1,19})-([0-9]{1,13})\.json")
_HEAD = re.compile(r"([0-9a-f]{16})-([0-9]{1,19})-.*")


@dataclass(frozen=True)
class Cutoff:
    index: int
    time: float


async def record_cutoff(sink: SinkHandle, log: str, index: int, time: float) -> None:
    """Record that a fetch starts at an index because all below it is older than a Unix time."""
    if not (index and sink.table is not None):
        return
    notes, milliseconds = await sink.notes(), max(int(time * 1000), 0)
    prefix = f"{CUTOFFS}/{disk.short_hash(log)}"

    def write() -> None:
        # Only the earliest matters, so a daily `run --since 1d` adds no files.
        names = (_CUTOFF.search(name) for name in notes.read(prefix))
        if all(int(name[3]) > milliseconds for name in names if name):
            record = json.dumps({"version": _VERSION, "source_url": log})
            notes.write(f"{prefix}-{index}-{milliseconds}.json", record.encode())

    await sink.call("record where a log starts", write)


async def read_cutoffs(sinks: Sequence[SinkHandle]) -> dict[str, list[Cutoff]]:
    """By the short hash of each log."""
    cutoffs = defaultdict(list)
    for name in await _names(sinks, CUTOFFS, _CUTOFF):
        cutoffs[name[1]].append(Cutoff(int(name[2]), int(name[3]) / 1000))
    return dict(cutoffs)


async def read_head_sizes(sinks: Sequence[SinkHandle]) -> dict[str, int]:
    """The size of each log's largest stored head, by the log's short hash."""
    return dict(sorted((name[1], int(name[2])) for name in await _names(sinks, "heads", _HEAD)))


async def _names(
    sinks: Sequence[SinkHandle], folder: str, pattern: re.Pattern[str]
) -> list[re.Match[str]]:
    names: list[str] = []
    for sink in sinks:
        if sink.table is not None:
            files = sink.table.folder(folder)
            names += await sink.call("list its metadata", files.sizes)
    return [found for name in names if (found := pattern.fullmatch(name))]
