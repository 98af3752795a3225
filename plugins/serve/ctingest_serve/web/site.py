"""What the routes share."""

import math
from collections import Counter
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import TypeVar

import trio
from starlette.requests import HTTPConnection, Request

from ctingest import Error, redact
from ctingest.jobs import Job
from ctingest.results import StatusResult
from ctingest_serve.feed.feed import Feed
from ctingest_serve.follower_link import FollowerLink
from ctingest_serve.queries import inspection
from ctingest_serve.queries.pool import Pool
from ctingest_serve.queries.worker import Query
from ctingest_serve.watching.watch import Watch

T = TypeVar("T")

# However many people look at the logs' page, a log is asked for its head at most this often.
_STATUS_SECONDS = 5.0
_LONGEST_WAIT_FOR_LOG = 30.0


@dataclass
class _SharedStatus:
    """The last outcome of asking the logs, which all who wait for it share."""

    _outcome: StatusResult | Error | None = None
    _at: float = -math.inf
    _lock: trio.Lock = field(default_factory=trio.Lock)

    async def get(self, pool: Pool, query: Query[StatusResult]) -> StatusResult:
        async with self._lock:
            if not self._outcome or trio.current_time() - self._at > _STATUS_SECONDS:
                try:
                    self._outcome = await pool.run(query)
                except Error as error:
                    self._outcome = error
                self._at = trio.current_time()
            if isinstance(self._outcome, Error):
                raise self._outcome
            return self._outcome


@dataclass
class Site:
    job: Job
    feed: Feed
    pool: Pool
    watch: Watch | None = None
    """If there is one, the alerts and the inventory are served."""
    follower: FollowerLink | None = None
    """If there is one, `/health` and `/metrics` cover it too."""
    replies: Counter[int] = field(default_factory=Counter)
    """By HTTP status."""
    _status: _SharedStatus = field(default_factory=_SharedStatus)
    _slow_status: _SharedStatus = field(default_factory=_SharedStatus)

    async def status(self) -> StatusResult:
        """Of all logs. It gives up on a slow one after a few seconds."""
        self.feed.require_tail()
        return await self._status.get(self.pool, inspection.logs)

    async def status_of_slow(self, urls: Sequence[str]) -> StatusResult:
        """It waits for these logs for most of the time that a query may take."""
        seconds = min(self.job.context.settings["query-timeout"] * 2 / 3, _LONGEST_WAIT_FOR_LOG)
        return await self._slow_status.get(self.pool, partial(inspection.slow_logs, urls, seconds))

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
