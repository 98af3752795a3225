"""Sharing a query's answer between requests."""

import os
import time
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Generic, TypeVar

import trio

from ctingest import Error
from ctingest_search.snapshot import SearchSnapshot
from ctingest_serve.queries.pool import Pool
from ctingest_serve.queries.worker import Query

T = TypeVar("T")

# A followed table changes all the time. An answer is kept for this many times as long as it took,
# so that a page which is reloaded again and again costs a tenth of one worker.
_REST = 10


@dataclass(frozen=True)
class Answer(Generic[T]):
    value: T
    as_of: float
    """When the query began, in Unix seconds."""
    seconds: float = 0


@dataclass(frozen=True)
class _Kept(Generic[T]):
    question: object
    data: object
    outcome: Answer[T] | Error
    ended: float

    def serves(self, question: object, data: object, asked: float) -> bool:
        if question != self.question:
            return False
        if isinstance(self.outcome, Error):  # it is only for those who were waiting for it
            return asked < self.ended
        return data == self.data or asked < self.ended + _REST * self.outcome.seconds


class CachedQuery(Generic[T]):
    def __init__(self, pool: Pool) -> None:
        self._pool, self._lock = pool, trio.Lock()
        self._kept: _Kept[T] | None = None

    async def get(self, query: Query[T], question: object, data: object) -> Answer[T]:
        """It runs the query at once if `question` has changed, and soon if only `data` has."""
        asked = trio.current_time()
        async with self._lock:
            if not (self._kept and self._kept.serves(question, data, asked)):
                outcome: Answer[T] | Error
                try:
                    outcome = await self._pool.run(partial(_timed, query))
                except Error as error:
                    outcome = error
                self._kept = _Kept(question, data, outcome, trio.current_time())
            if isinstance(self._kept.outcome, Error):
                raise self._kept.outcome
            return self._kept.outcome


async def _timed(query: Query[T], snapshot: SearchSnapshot) -> Answer[T]:
    as_of, began = time.time(), time.monotonic()
    return Answer(await query(snapshot), as_of, time.monotonic() - began)


def stamp_of(path: Path) -> object:
    """It changes when the file does. An empty file counts as none, since readers leave a -wal."""
    with suppress(OSError):
        if (found := os.stat(path)).st_size:
            return found.st_ino, found.st_size, found.st_ctime_ns
    return None
