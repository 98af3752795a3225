"""What the names of a table's metadata files say about its logs. One listing serves all logs.

A start, `starts/LOG-INDEX-MILLISECONDS.json`, says that every entry of a log below the index was
logged before that time. A head is `heads/LOG-SIZE-...`. LOG is the short hash of the log's URL.
"""

import json
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from ctingest import disk
from ctingest._plugin.capabilities import SupportsIndex
from ctingest._plugin.protocols import MetadataStore
from ctingest._sink.handle import SinkHandle

STARTS = "starts"
_VERSION = 1
_START = re.compile(r"([0-9a-f]{16})-([0-9]{1,19})-([0-9]{1,13})\.json")
_HEAD = re.compile(r"([0-9a-f]{16})-([0-9]{1,19})-.*")


@dataclass(frozen=True)
class Start:
    index: int
    time: float


def record_start(notes: MetadataStore, log: str, index: int, time: float) -> None:
    """Record that a fetch starts at an index because all below it is older than a Unix time."""
    prefix, milliseconds = f"{STARTS}/{disk.short_hash(log)}", max(int(time * 1000), 0)
    names = (_START.fullmatch(name.removeprefix(f"{STARTS}/")) for name in notes.read(prefix))
    is_known = any(int(n[2]) >= index and int(n[3]) <= milliseconds for n in names if n)
    if index and not is_known:
        record = json.dumps({"version": _VERSION, "source_url": log})
        notes.write(f"{prefix}-{index}-{milliseconds}.json", record.encode())


async def read_starts(sinks: Sequence[SinkHandle]) -> dict[str, list[Start]]:
    """By the short hash of each log."""
    starts = defaultdict(list)
    for name in await _names(sinks, STARTS, _START):
        starts[name[1]].append(Start(int(name[2]), int(name[3]) / 1000))
    return dict(starts)


async def read_head_sizes(sinks: Sequence[SinkHandle]) -> dict[str, int]:
    """The size of each log's largest stored head, by the log's short hash."""
    return dict(sorted((name[1], int(name[2])) for name in await _names(sinks, "heads", _HEAD)))


async def _names(
    sinks: Sequence[SinkHandle], folder: str, pattern: re.Pattern[str]
) -> list[re.Match[str]]:
    names: list[str] = []
    for sink in sinks:
        if sink.supports(SupportsIndex):
            files = sink.require_support(SupportsIndex).folder(folder)
            names += await sink.call("list its metadata", files.sizes)
    return [found for name in names if (found := pattern.fullmatch(name))]
