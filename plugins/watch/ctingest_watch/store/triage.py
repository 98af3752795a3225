"""Listing alerts, and acknowledging them. It needs no lock, so it works beside a follower."""

import json
import re
import sqlite3
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Literal, NamedTuple

from ctingest import UsageError
from ctingest_watch.messages.alert import Body
from ctingest_watch.store.database import AlertsFile
from ctingest_watch.store.marks import REOPENED, Marks

Status = Literal["all", "open", "acknowledged", "silenced"]
"""With "all", silenced certificates are left out, since they are no alerts."""

ALL = "all"
LONGEST_NOTE = 2000

# Summaries and reports are stored only to be sent.
_LISTED = "reason NOT IN ('summary', 'report')"
_CONDITIONS: dict[Status, str] = {
    "all": f"state != 'silenced' AND {_LISTED}",
    "open": f"state != 'silenced' AND acknowledged IS NULL AND {_LISTED}",
    "acknowledged": "acknowledged NOT NULL",
    "silenced": "state = 'silenced'",
}
_HAS_ITEM = "EXISTS (SELECT 1 FROM json_each(body, '$.watch_items') WHERE value = lower(?))"
_HAS_TEXT = """(instr(lower(note), lower(?)) OR EXISTS (
    SELECT 1 FROM json_tree(body) WHERE instr(lower(atom), lower(?)) AND (
        key IN ('issuer', 'source_url')
        OR replace(path, '"', '') IN (
            '$.matched', '$.matched_unicode', '$.dns_names', '$.ip_addresses'))))"""
_COLUMNS = "number, found, state, acknowledged, note, body"
_ID = re.compile(r"[0-9a-f]{8,64}")
_FIND_IT = "take the id from `ctingest watch --list`, or give `all`"


@dataclass(frozen=True)
class Selection:
    status: Status = "all"
    since: datetime | None = None
    """Only those that were found from then on."""

    reason: str | None = None
    item: str | None = None
    """One of its watch items."""
    text: str | None = None
    """A part of a name, an address, the issuer, the log's URL or the note."""
    id: str | None = None
    """Its first hex digits, in lower case. With "all", it finds a silenced certificate too."""

    @property
    def where(self) -> tuple[str, list[object]]:
        """A condition, and its parameters."""
        conditions = [_LISTED if self.id and self.status == "all" else _CONDITIONS[self.status]]
        values: list[object] = []
        for condition, value in (
            ("found >= ?", self.since and self.since.timestamp()),
            ("reason = ?", self.reason),
            ("id GLOB ?", self.id and f"{self.id}*"),
            (_HAS_ITEM, self.item),
            (_HAS_TEXT, self.text),
        ):
            if value:
                conditions.append(condition)
                values += [value] * condition.count("?")
        return " AND ".join(conditions), values


class Place(NamedTuple):
    """Where an alert is in the order of `Triage.page`, which is from the greatest down."""

    is_open: bool
    number: int


@dataclass(frozen=True)
class Listed:
    number: int
    found: float
    state: str
    acknowledged: float | None
    note: str | None
    body: Body

    @property
    def is_open(self) -> bool:
        return self.state != "silenced" and self.acknowledged is None

    @property
    def place(self) -> Place:
        return Place(self.is_open, self.number)

    def as_json(self) -> Body:
        times = {"found": _time(self.found), "acknowledged": _time(self.acknowledged)}
        return self.body | times | {"state": self.state, "note": self.note}


class Triage:
    def __init__(self, file: AlertsFile) -> None:
        self._file = file

    def listed(self, selection: Selection, after: int = 0) -> Iterator[Listed]:
        """Oldest first, from the one after that number."""
        where, values = selection.where
        query = f"SELECT {_COLUMNS} FROM alerts WHERE number > ? AND {where} ORDER BY number"
        return map(_listed, self._file.in_pages(query, after, *values))

    def page(self, selection: Selection, size: int, after: Place | None = None) -> list[Listed]:
        """The open alerts and then the others, each newest first."""
        where, values = selection.where
        is_open = "(state != 'silenced' AND acknowledged IS NULL)"
        if after:
            where, values = f"{where} AND ({is_open}, number) < (?, ?)", [*values, *after]
        order = f"ORDER BY {is_open} DESC, number DESC"
        # The numbers are chosen first, so that only one page's bodies are read and sorted.
        numbers = f"SELECT number FROM alerts WHERE {where} {order} LIMIT ?"
        query = f"SELECT {_COLUMNS} FROM alerts WHERE number IN ({numbers}) {order}"
        return list(map(_listed, self._file.query(query, *values, size)))

    def count(self, selection: Selection) -> int:
        where, values = selection.where
        return int(self._file.query(f"SELECT count(*) FROM alerts WHERE {where}", *values)[0][0])

    def count_open(self) -> int:
        return self.count(Selection("open"))

    def count_after(self, number: int) -> dict[str, int]:
        """The later alerts by their reason, and those that were "silenced"."""
        query = "SELECT iif(state = 'silenced', state, reason), count(*) FROM alerts"
        return dict(map(tuple, self._file.query(f"{query} WHERE number > ? GROUP BY 1", number)))

    def acknowledge(
        self,
        ids: Iterable[str],
        note: str | None,
        since: datetime | None = None,
        *,
        only_open: bool = False,
    ) -> list[str]:
        """Mark alerts as dealt with, and return their whole ids. If one is unknown, none is marked.

        An id may be its first digits, or `all` for the open alerts that were found from `since` on.
        An alert that is acknowledged again gets the new note, if there is one. With `only_open`,
        it is left as it is, and its id is not returned.
        """
        if len(note or "") > LONGEST_NOTE:
            raise UsageError(f"the note has over {LONGEST_NOTE:,} characters", remedy="shorten it")
        note = note and note.encode(errors="replace").decode()
        update = (
            "UPDATE alerts SET acknowledged = coalesce(acknowledged, ?), note = coalesce(?, note)"
        )
        with self._file.transaction() as db:
            found = self._whole_ids(ids, Selection("open", since))
            if only_open:
                is_open = "SELECT 1 FROM alerts WHERE id = ? AND acknowledged IS NULL"
                found = [each for each in found if self._file.query(is_open, each)]
            db.executemany(f"{update} WHERE id = ?", ((time.time(), note, each) for each in found))
            db.executemany("UPDATE sightings SET vouches = 0 WHERE id = ?", zip(found))
        return found

    def reopen(self, ids: Iterable[str], since: datetime | None = None) -> list[str]:
        """Take acknowledgements back. The watcher then judges their renewals again."""
        with self._file.transaction() as db:
            found = self._whole_ids(ids, Selection("acknowledged", since))
            db.executemany("UPDATE alerts SET acknowledged = NULL WHERE id = ?", zip(found))
            db.executemany("UPDATE sightings SET vouches = NULL WHERE id = ?", zip(found))
            (marks := Marks(self._file)).set(REOPENED, (marks.get(REOPENED) or 0) + 1)
        return found

    def _whole_ids(self, ids: Iterable[str], meant_by_all: Selection) -> list[str]:
        found: dict[str, None] = {}
        for text in ids:
            if text.lower() == ALL:
                where, values = meant_by_all.where
                rows = self._file.query(f"SELECT id FROM alerts WHERE {where}", *values)
                found |= dict.fromkeys(each for (each,) in rows)
            else:
                found[self._whole_id(text)] = None
        return list(found)

    def _whole_id(self, text: str) -> str:
        digits, shown = text.lower().replace(":", ""), repr(text[:80])
        if not _ID.fullmatch(digits):
            raise UsageError(f"{shown} is not an id, which has 8 to 64 hex digits", remedy=_FIND_IT)
        query = f"SELECT id, state FROM alerts WHERE id GLOB ? AND {_LISTED} LIMIT 2"
        if not (rows := self._file.query(query, f"{digits}*")):
            raise UsageError(f"there is no alert with the id {shown}", remedy=_FIND_IT)
        if rows[1:]:
            raise UsageError(f"several ids begin with {shown}", remedy="give more of its digits")
        if rows[0][1] == "silenced":
            raise UsageError(f"{shown} was silenced, and is no alert", remedy=_FIND_IT)
        return str(rows[0][0])


def _listed(row: sqlite3.Row) -> Listed:
    number, found, state, acknowledged, note, body = row
    return Listed(number, found, state, acknowledged, note, json.loads(body))


def _time(seconds: float | None) -> str | None:
    if seconds is None:
        return None
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="seconds")
