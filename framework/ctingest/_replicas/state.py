"""What is known about one replica: what it has, and whether it is making progress."""

import math
import time
from dataclasses import dataclass, field

import trio

from ctingest._base.console import logger
from ctingest._base.errors import Error, FatalError
from ctingest._base.redaction import redact
from ctingest._replicas.registry import Keys, Scope
from ctingest._replicas.watcher import TableWatcher
from ctingest.coverage import IndexSet, subtract, unite

_SHORTEST_STALL = 10.0


@dataclass
class ReplicaState:
    """The metrics read it from another thread."""

    url: str
    scope: Scope
    watcher: TableWatcher
    retry_for: float
    sent: Keys = field(default_factory=dict)
    to_resend: Keys = field(default_factory=dict)
    compared_at: float = -math.inf
    """When the latest comparison with the table began. Until one has, `sent` may not apply."""
    is_closed: bool = False
    """Whether the reader of its standard output has gone."""
    error: Error | None = None
    failures: int = 0
    _failed_at: float = -math.inf
    # While there is work, the time of the last progress with it.
    _waiting_since: float = math.inf

    @property
    def name(self) -> str:
        return redact(self.url)

    @property
    def problem(self) -> str | None:
        if error := self.error or self.watcher.error:
            return redact(error.cause)
        return f"it has taken no rows for {self._stall:g} s" if self._waited > self._stall else None

    def lacking(self, among: Keys | None = None) -> dict[str, IndexSet]:
        """The table's rows that it lacks: all of them, or those among some keys."""
        wanted = self.scope.of(self.watcher.stored)
        if among is not None:
            wanted = {log: keys & among[log] for log, keys in wanted.items() if log in among}
        return subtract(wanted, subtract(self.sent, self.to_resend))

    def begin_work(self) -> None:
        self._waiting_since = min(self._waiting_since, time.monotonic())

    def record_progress(self, keys: Keys) -> None:
        before = {log: self.sent[log] for log in keys if log in self.sent}
        self.sent = {**self.sent, **unite(before, keys)}
        if self.error:
            logger.info("The replica %s works again", self.name)
        self.error, self._waiting_since = None, time.monotonic()

    def end_work(self) -> None:
        self.record_progress({})
        self._waiting_since = math.inf

    def record_failure(self, error: Error) -> None:
        self.begin_work()
        if self.error is None:
            logger.warning("the replica %s is behind: %s (it is retried)", self.name, error.cause)
        self.error, self._failed_at = error, time.monotonic()
        self.failures += 1

    async def wait_until_it_has(self, keys: Keys) -> str | None:
        """Returns the problem if it is given up, which takes a failure after this call began."""
        began = time.monotonic()
        self.watcher.wake()
        while not self.is_closed and (self.error or self.compared_at < began or self.lacking(keys)):
            is_hopeless = isinstance(self.error, FatalError) or self._waited >= self.retry_for
            has_stalled = min(self._waited, time.monotonic() - began) > self._stall
            if has_stalled or (self.error and is_hopeless and self._failed_at >= began):
                return self.problem
            await trio.sleep(0.02)
        return None

    @property
    def _waited(self) -> float:
        return time.monotonic() - self._waiting_since

    @property
    def _stall(self) -> float:
        return max(self.retry_for, _SHORTEST_STALL)
