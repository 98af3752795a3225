"""Where following began in each log, which logs a follower has selected, and which have ended."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from ctingest._base.console import logger
from ctingest._contracts.metadata import MetadataStore
from ctingest.coverage import IndexSet
from ctingest.disk import short_hash
from ctingest.notes.records import VERSION, Record

STARTS = "following"
FOLLOWERS = "follower"
"""The metadata folder in which each `ctingest follow` keeps a state file."""


def state_name(named: Iterable[str], choices: Sequence[str]) -> str:
    """Followers of different logs may share a table, so each has its own state file."""
    return f"{FOLLOWERS}/{short_hash(json.dumps([sorted(named), choices]))}.json"


def follower_lock(state_name: str) -> str:
    return state_name.removesuffix(".json").replace("/", "-")


def is_followed(store: MetadataStore) -> bool:
    """Whether a follower is running."""
    return any(store.is_locked(follower_lock(name)) for name in store.read(f"{FOLLOWERS}/"))


@dataclass(frozen=True)
class Start:
    """Where following began in one log."""

    first_index: int
    """The follower stores every entry from here on."""
    live_index: int
    """The entries from here on were logged after following began. Those below are a backfill."""

    def write(self, store: MetadataStore, log: str) -> None:
        """Record it for a log."""
        record = {"version": VERSION, "source_url": log, **vars(self)}
        name = f"{STARTS}/{short_hash(log)}-{self.first_index}.json"
        store.write(name, json.dumps(record).encode())


def read_starts(store: MetadataStore) -> dict[str, Start]:
    """For each log that was ever followed. Of several starts, the lowest counts."""
    starts: dict[str, Start] = {}
    for name, data in store.read(f"{STARTS}/").items():
        try:
            record = json.loads(data)
            log, first = str(record["source_url"]), int(record["first_index"])
            live = int(record.get("live_index", first))
        except (ValueError, LookupError, TypeError):
            logger.warning("%s is damaged, and is ignored", store.locate(name))
        else:
            other = starts.get(log, Start(first, live))
            starts[log] = Start(min(first, other.first_index), min(live, other.live_index))
    return starts


def first_due(stored: IndexSet, floor: int, start: Start | None) -> int | None:
    """Where a log's range begins: its floor, or else its first row or where following began.

    A follower stores the newest entries first, so its start may lie below the first row.
    """
    firsts = [*(stored.bounds[:1] if stored else ()), *([start.first_index] if start else ())]
    return floor or min(firsts, default=None)


class Selected(Record, frozen=True):
    """Some logs that were selected. A follower writes it before it contacts any of them."""

    FOLDER = "selections"
    choices: list[str]
    """The values of `--logs` that selected them. There are none for logs that were named."""
    since: float | None
    """The Unix time from which their entries are due, or None if `run` selected them."""
    logs: list[str]


class End(Record, frozen=True):
    """A log that has left a follower's selection, as a retired one does."""

    FOLDER = "ends"
    source_url: str
    size: int
    """Its size after it had left."""
    is_given_up: bool = False
    """Whether the user has accepted that it cannot be read to its end."""

    def is_reached(self, stored: IndexSet, floor: int, start: Start | None) -> bool:
        """Whether all is stored from where following began, or else from the first row."""
        first = max(floor, start.first_index) if start else first_due(stored, floor, None) or 0
        return self.is_given_up or not IndexSet.spanning(first, self.size) - stored


def read_ends(store: MetadataStore) -> dict[str, End]:
    """For each log that has left a follower's selection."""
    ends = sorted(End.read(store).values(), key=lambda end: (end.is_given_up, end.size))
    return {end.source_url: end for end in ends}


def forget_ends(store: MetadataStore, logs: Iterable[str]) -> None:
    """For logs that are selected again."""
    selected = set(logs)
    for name, end in End.read(store).items():
        if end.source_url in selected:
            store.delete(name)
