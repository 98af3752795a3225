"""What the routes share."""

import math
from collections import Counter
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from functools import partial
from typing import TypeVar

import trio
from starlette.requests import HTTPConnection, Request

from ctingest import Error, redact
from ctingest.jobs import Job
from ctingest.results import StatusResult
from ctingest_serve.feed.feed import Feed
from ctingest_serve.queries import inspection
from ctingest_serve.queries.pool import Pool
from ctingest_serve.queries.worker import Query

T = TypeVar("T")

# However many people look at the logs' page, a log is asked for its head at most this often.
_STATUS_SECONDS = 5.0


@dataclass
class Site:
    job: Job
    feed: Feed
    pool: Pool
    replies: Counter[int] = field(default_factory=Counter)
    """By HTTP status."""
    _status: StatusResult | Error | None = None
    _status_at: float = -math.inf
    _status_lock: trio.Lock = field(default_factory=trio.Lock)

    async def status(self) -> StatusResult:
        self.feed.require_tail()
        async with self._status_lock:
            if not self._status or trio.current_time() - self._status_at > _STATUS_SECONDS:
                try:
                    self._status = await self.pool.run(inspection.logs)
                except Error as error:  # which those who wait share
                    self._status = error
                self._status_at = trio.current_time()
            if isinstance(self._status, Error):
                raise self._status
            return self._status

    def public_text(self, message: str) -> str:
        return redact(message.replace(self.job.main.url, "the table"))


def site_of(connection: HTTPConnection) -> Site:
    site: Site = connection.app.state.site
    return site


async def ask(request: Request, query: Query[T]) -> T:
    """Have a worker run the query, for as long as the client waits."""
    (site := site_of(request)).feed.require_tail()
    return await while_connected(request, partial(site.pool.run, query))


async def while_connected(connection: HTTPConnection, work: Callable[[], Awaitable[T]]) -> T:
    """Do the work, unless the client leaves first. Anything that it sends is ignored."""
    outcomes: list[T | Error] = [Error("the client has left")]

    async def cancel_on_disconnect(scope: trio.CancelScope) -> None:
        while not (await connection.receive())["type"].endswith(".disconnect"):  # type: ignore[attr-defined]
            pass
        scope.cancel()

    async with trio.open_nursery() as nursery:
        nursery.start_soon(cancel_on_disconnect, nursery.cancel_scope)
        try:
            outcomes.append(await work())
        except Error as error:  # the nursery would put it in a group
            outcomes.append(error)
        nursery.cancel_scope.cancel()
    if isinstance(outcome := outcomes[-1], Error):
        raise outcome
    return outcome
