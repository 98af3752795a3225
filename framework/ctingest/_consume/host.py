"""What a consumer is given: its own handle of the table, and news from the command."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import trio

from ctingest._consume.loop import Loop
from ctingest._contracts.consumer import Metric
from ctingest._contracts.table import Snapshot
from ctingest._sink.handle import SinkHandle
from ctingest.coverage import Keys, count_keys, unite

if TYPE_CHECKING:
    from ctingest._ingest.job import Job


@dataclass(frozen=True)
class LogState:
    """How following one log is going."""

    url: str
    """The log."""
    size: int
    """Its entries, as of its last head."""
    complete_to: int
    """The first index that is not stored, from where following began."""
    answered_at: float
    """The Unix time at which it last served a head to this follower, or 0."""
    error: str | None
    """Why the last request for its head, or for its new entries, failed."""
    is_stale: bool
    """Whether it is overdue to sign a new head."""
    is_stopped: bool
    """Whether it has failed in a way that retrying cannot fix."""
    first_size: int = 0
    """Its entries when this follower first heard from it."""


async def _reload_nothing() -> None:
    await trio.lowlevel.checkpoint()


@dataclass(frozen=True)
class Following:
    """What a follower offers its consumers. The defaults stand for any other command."""

    logs: Callable[[], Sequence[LogState]] = lambda: ()
    """Returns how following each log is going."""
    is_failing_to_commit: Callable[[], bool] = lambda: False
    """Returns whether the last commit failed, as when the disk is full."""
    reload: Callable[[], Awaitable[None]] = _reload_nothing
    """Has the follower read the table's coverage and floors again, after a consumer's change."""
    health: Callable[[], Mapping[str, object]] = dict
    """Returns the report for `/health`. It can be called on any thread, as can the next two."""
    metrics: Callable[[], Iterable[Metric]] = tuple
    """Returns the metrics of the logs and the storage."""
    consumer_metrics: Callable[[], Iterable[Metric]] = tuple
    """Returns the metrics of all the consumers."""


class ConsumerHost:
    """A consumer's view of the command that runs it."""

    def __init__(
        self,
        job: Job,
        loop: Loop,
        poll: float,
        following: Following,
        check_cancelled: Callable[[], None],
    ) -> None:
        self.job = job
        """The command's job. If its sink is a table, the consumer has a handle of its own."""
        self.loop = loop
        """The loop that calls `catch_up`."""
        self.following = following
        """The follower, if the command is one."""
        self.check_cancelled = check_cancelled
        """Raises once the command is stopping. Long blocking work should call it."""
        self.commits = 0
        """How many commits the command has made."""
        self.own_rows: Keys = {}
        """Rows that the command has stored itself, so that no other program wrote them."""
        self._poll, self._changed = poll, trio.Event()
        self._changed.set()
        self._loaded: Keys = {}
        self._committed_since: Keys = {}

    @property
    def table(self) -> SinkHandle:
        """The sink that the command writes."""
        return self.job.sink

    @property
    def stored(self) -> Keys:
        """The keys of the last snapshot, and those that the command has committed since."""
        committed = self._committed_since
        return unite(self._loaded, committed) if committed else self._loaded

    async def load_snapshot(self) -> Snapshot:
        """Load the table's latest version."""
        committed = self._committed_since
        snapshot = await self.table.snapshot()
        self._loaded = snapshot.coverage
        if committed is self._committed_since:
            self._committed_since = {}
        return snapshot

    async def wait_for_commit(self) -> None:
        """Wait until the command commits, `wake` is called, or the poll interval has passed."""
        with trio.move_on_after(self._poll):
            await self._changed.wait()
        self._changed = trio.Event()

    def wake(self) -> None:
        """End the current `wait_for_commit`, or else the next."""
        self._changed.set()

    def record_commit(self, keys: Keys, added: int) -> None:
        """The command calls this after each of its commits."""
        self.commits += 1
        if added == count_keys(keys):
            self.own_rows = unite(self.own_rows, keys)
        self._committed_since = unite(self._committed_since, keys)
        self.wake()
