"""One client's place in the feed, and what it has asked for."""

import json
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import trio
from numpy.typing import NDArray

from ctingest import canonical_url
from ctingest.coverage import count_keys, subtract
from ctingest_certificates.patterns.terms import Term
from ctingest_search.conditions import require
from ctingest_serve.cursor_expiry import RESTORED, ROWS_DELETED, expired
from ctingest_serve.cursors import Cursor
from ctingest_serve.errors import Expired
from ctingest_serve.feed.chunk import Chunk, Message, Slots, slots_among
from ctingest_serve.feed.commit import CHUNK_KEYS, Commit
from ctingest_serve.feed.messages import Form, heartbeat
from ctingest_serve.feed.repeats import RecentCertificates
from ctingest_serve.feed.tail import Tail

# A client that has stopped reading holds on to this many messages, and nothing else.
_BATCH = 64
_LONGEST_WAIT = 1.0
# How far `newest_messages` looks back, in commits and chunks.
_LOOK_BACK = 200


@dataclass(frozen=True)
class Selection:
    form: Form
    clauses: Sequence[Sequence[Term]] = ()
    """A row has to match some term of each."""
    is_unique: bool = False


@dataclass
class FromLogs:
    """A `Term`: entries of the logs with these canonical URLs."""

    logs: Collection[str]
    column = "source_url"

    def __call__(self, urls: pa.Array) -> NDArray[np.bool_]:
        wanted = [url for url in urls.unique().to_pylist() if canonical_url(url) in self.logs]
        return np.asarray(pc.is_in(urls, pa.array(wanted, urls.type)))


class Subscription:
    def __init__(self, tail: Tail, selection: Selection, cursor: Cursor) -> None:
        self.cursor = cursor
        """No message up to here is left to be returned."""
        self._tail, self._selection = tail, selection
        self._connected_at = tail.latest.version
        self._identity = identity_column(tail) if selection.is_unique else None
        self._recent = RecentCertificates()
        self._commit: Commit | None = None
        self._passed = 0
        """How many of the commit's keys have been selected from."""
        self._selected: list[int] = []
        """The slots that are left of the last chunk that was selected from."""

    @classmethod
    async def start(cls, tail: Tail, selection: Selection, cursor: Cursor) -> Self:
        """Raises `Expired` unless the feed can go on from the cursor."""
        subscription = cls(tail, selection, await tail.verify(cursor))
        # With no time to go by, only the row shows that it is the same commit.
        key = cursor.key if cursor.time is None else None
        if key and not (await tail.commit(cursor.version)).has(key):
            raise expired(RESTORED)
        if cursor.next_version <= tail.latest.version:
            await subscription._enter_commit()
        return subscription

    async def next_messages(self) -> list[Message]:
        """It returns soon, and so often with none."""
        if not self._selected:
            await self._select_more()
        if not (self._selected and self._commit):
            return []
        slots, self._selected = self._selected[:_BATCH], self._selected[_BATCH:]
        number = (self._passed - 1) // CHUNK_KEYS
        chunk = await self._tail.part_of_chunk(self._commit, number, slots)
        if len(chunk.lost) and np.isin(slots, chunk.lost).any():
            raise expired(ROWS_DELETED)
        if messages := chunk.messages(self._selection.form, slots):
            self.cursor = Cursor.parse(messages[-1].cursor)
        return (
            _with_identities(chunk, self._identity, self._selection.form, slots)
            if self._identity
            else messages
        )

    def heartbeat(self) -> Message:
        return Message(cursor := str(self.cursor), heartbeat(self._selection.form, cursor))

    async def _select_more(self) -> None:
        if not (commit := self._commit):
            await self._enter_commit()
        elif (number := self._passed // CHUNK_KEYS) >= commit.chunk_count:
            self.cursor, self._commit = commit.end, None
        else:
            chunk, first = await self._tail.chunk(commit, number), self._passed % CHUNK_KEYS
            if (chunk.lost >= first).any():
                raise expired(ROWS_DELETED)
            self._selected = self._select(chunk, first).tolist() if len(chunk.slots) else []
            self._passed = (number + 1) * CHUNK_KEYS

    async def _enter_commit(self) -> None:
        key, version = self.cursor.key, self.cursor.next_version
        with trio.move_on_after(_LONGEST_WAIT) as waiting:
            await self._tail.wait_for(version)
        if not waiting.cancelled_caught:
            self._commit = await self._tail.commit(version)
            self._passed = self._commit.count_up_to(key) if key else 0
            if version <= self._connected_at:
                await self._require_stored(self._commit)

    async def _require_stored(self, commit: Commit) -> None:
        """A deleted row is sent only to a client that was connected when it was committed."""
        if not count_keys(deleted := subtract(commit.keys, self._tail.stored)):
            return
        for number in range(self._passed // CHUNK_KEYS, commit.chunk_count):
            slots = slots_among(commit.keys_of(number), deleted)
            if len(slots := slots[slots >= self._passed - number * CHUNK_KEYS]):
                chunk = await self._tail.chunk(commit, number)
                # Any other slot is of a row that was never news.
                if np.isin(slots, np.union1d(chunk.slots, chunk.lost)).any():
                    raise expired(ROWS_DELETED)

    def _select(self, chunk: Chunk, first: int) -> Slots:
        is_kept = chunk.slots >= first
        for clause in self._selection.clauses:
            is_kept &= reduce(np.logical_or, map(chunk.matching, clause))
        if self._identity and is_kept.any():
            identities = chunk.column(self._identity).filter(is_kept).to_pylist()
            return chunk.slots[is_kept][self._recent.add(identities)]
        return chunk.slots[is_kept]


async def newest_messages(tail: Tail, form: Form, count: int) -> list[Message]:
    """Oldest first. There are fewer if the last commits have added few rows that are news."""
    found: list[Message] = []
    version, steps = tail.latest.version, _LOOK_BACK
    while version >= 0 and steps > 0 and len(found) < count:
        try:
            commit = await tail.commit(version)
        except Expired:
            break
        for number in range(commit.chunk_count)[::-1][:steps]:
            stored, steps = slots_among(commit.keys_of(number), tail.stored), steps - 1
            if len(stored):
                chunk = await tail.chunk(commit, number)
                slots = np.intersect1d(chunk.slots, stored).tolist()
                # An entry with no names has no message of the form `DOMAINS`.
                while slots and len(found) < count:
                    found[:0], slots = chunk.messages(form, slots[-count:]), slots[:-count]
            if len(found) >= count:
                break
        version, steps = version - 1, steps - 1
    return found[-count:]


def _with_identities(chunk: Chunk, column: str, form: Form, slots: Sequence[int]) -> list[Message]:
    """A connection remembers only what it has sent, so a client that resumes drops the repeats."""
    identities = chunk.column(column).take(chunk.slots.searchsorted(slots)).to_pylist()
    return [
        Message(cursor, f'{text[:-1]},"identity":{json.dumps(identity or None)}}}')
        for slot, identity in zip(slots, identities, strict=True)
        for cursor, text in chunk.messages(form, [slot])
    ]


def identity_column(tail: Tail) -> str:
    """What tells certificates apart. Raises `UsageError` if the table has nothing that does."""
    if tail.job.recipe_for("tbs_sha256"):
        return "tbs_sha256"
    require(tail.job, ["sha256"], "unique")
    return "sha256"
