"""Reading and acknowledging alerts. This is blocking code, which never creates or locks a file."""

from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import get_args

from ctingest import Error, UsageError
from ctingest_serve.errors import blaming_the_server
from ctingest_watch.store.database import AlertsFile, reading
from ctingest_watch.store.identity import ListInUse, last_list
from ctingest_watch.store.schema import VERSION
from ctingest_watch.store.triage import Listed, Place, Selection, Status, Triage


@dataclass(frozen=True)
class AlertListing:
    alerts: Sequence[Listed] = ()
    has_more: bool = False
    counts: Mapping[Status, int] = field(default_factory=lambda: dict.fromkeys(get_args(Status), 0))
    """How many alerts each status has under the other filters."""
    watched: ListInUse | None = None
    """None until a watcher has used the file."""


def find_alerts(path: Path, selection: Selection, size: int, after: Place | None) -> AlertListing:
    if not path.exists():
        return AlertListing()
    with blaming_the_server(), reading(path) as file:
        triage = Triage(file)
        alerts = triage.page(selection, size + 1, after)
        counts = {each: triage.count(replace(selection, status=each)) for each in get_args(Status)}
        return AlertListing(alerts[:size], len(alerts) > size, counts, last_list(file))


def acknowledge(
    path: Path, ids: Sequence[str], note: str | None, *, only_open: bool
) -> list[Listed]:
    """Returns the alerts that were marked. If an id is unknown, none is."""
    if not path.exists():
        raise UsageError("there is no alert yet", remedy="check the id")
    with closing(_open(path)) as file:
        if file.version < VERSION:  # upgrading it would take the watcher's lock
            remedy = "run `ctingest watch` or `follow` of this release first"
            raise Error("the alerts file is from an earlier release", remedy=remedy)
        triage = Triage(file)
        marked = triage.acknowledge(ids, note, only_open=only_open)
        return [alert for each in marked for alert in triage.listed(Selection(id=each))]


def recorded_list(path: Path) -> ListInUse | None:
    """The watch list with which a watcher last used the file."""
    if not path.exists():
        return None
    with closing(_open(path)) as file:
        return last_list(file)


def _open(path: Path) -> AlertsFile:
    with blaming_the_server():
        return AlertsFile(path)
