"""Sending one channel's outbox, however often that fails."""

import logging
import math
from contextlib import suppress
from dataclasses import dataclass, field

import trio
from trio import to_thread

from ctingest import Backoff, Error
from ctingest_watch.delivery.channel import Channel, NotSent
from ctingest_watch.messages.alert import digest
from ctingest_watch.store.alerts import Alerts

logger = logging.getLogger("ctingest.watch")

_BACKOFF = Backoff(0.25, 300)
_LONGEST_RETRY_AFTER = 3600.0
_LARGEST_DIGEST = 500
# A command that has to end gives up after this many refusals in a row, if all alerts have had one.
_REFUSALS = 3


@dataclass
class Sender:
    """The metrics read it from another thread."""

    channel: Channel
    alerts: Alerts
    timeout: float
    problem: str | None = None
    """Why the last attempt failed."""
    waiting: int = 0
    sent: int = 0
    errors: int = 0
    _digest_size: int = _LARGEST_DIGEST
    _failures: int = 0
    _refusals: int = 0
    _failing_since: float = math.inf
    _changed: trio.Event = field(default_factory=trio.Event)
    _give_up_after: float | None = None

    def wake(self) -> None:
        self._changed.set()

    def finish(self, retry_for: float) -> None:
        """Have `run` return once the outbox is empty, or has failed for that long."""
        self._give_up_after = retry_for
        self._changed.set()

    async def run(self) -> None:
        while True:
            self._changed, is_finishing = trio.Event(), self._give_up_after is not None
            try:
                if await self._send_next():
                    continue
                if is_finishing:
                    return
                await self._changed.wait()
            except Error as failure:
                if not await self._pause(self._record(failure)):
                    return

    async def _count_waiting(self) -> None:
        self.waiting = await to_thread.run_sync(self.alerts.count_queued, self.channel.id)

    async def _send_next(self) -> bool:
        """Returns whether there was anything to send."""
        channel, alerts = self.channel, self.alerts
        await self._count_waiting()
        limit = self._digest_size if self.waiting >= (channel.digest_from or math.inf) else 1
        if not (batch := await to_thread.run_sync(alerts.queued, channel.id, limit)):
            self.problem, self._digest_size = None, _LARGEST_DIGEST
            return False
        try:
            await channel.send(digest(batch) if batch[1:] else batch[0], self.timeout)
        except NotSent as failure:
            is_suspect = failure.is_refusal or (self._failures and not failure.retry_after)
            if is_suspect and batch[1:]:
                # The digest's size may be the cause, or one of its alerts.
                self._digest_size = len(batch) // 2
                if failure.is_refusal:
                    return True
            elif is_suspect:
                # This alert may be the cause, so move it to the back of the queue.
                await to_thread.run_sync(alerts.mark_failed, channel.id, batch)
            raise
        with trio.CancelScope(shield=True):
            await to_thread.run_sync(alerts.mark_sent, channel.id, batch)
        if self.problem:
            logger.info("Alerts reach %s again", channel.name)
        # Otherwise an outage would leave the digests small, and be followed by a flood.
        self._digest_size = min(2 * self._digest_size, _LARGEST_DIGEST)
        self.sent, self.waiting = self.sent + len(batch), self.waiting - len(batch)
        self.problem, self._failures, self._refusals, self._failing_since = None, 0, 0, math.inf
        return True

    def _record(self, failure: Error) -> NotSent:
        failure = failure if isinstance(failure, NotSent) else NotSent(failure.cause)
        if str(failure) != self.problem:
            text = "an alert did not reach %s: %s (it is kept, and retried)"
            logger.warning(text, self.channel.name, failure)
        self.problem, self.errors, self._failures = (
            str(failure),
            self.errors + 1,
            self._failures + 1,
        )
        self._refusals = self._refusals + 1 if failure.is_refusal else 0
        self._failing_since = min(self._failing_since, trio.current_time())
        return failure

    async def _pause(self, failure: NotSent) -> bool:
        """Wait for the next attempt, or return False to give up."""
        now = trio.current_time()
        earliest = now + min(failure.retry_after, _LONGEST_RETRY_AFTER)
        due = max(earliest, now + _BACKOFF.delay(self._failures))
        # Alerts that always fail must not delay the others for long.
        soon = max(earliest, min(due, now + (1 if failure.is_refusal else 10)))
        if self._failures <= self.waiting:  # some have not had their turn
            due = soon
        while trio.current_time() < due:
            if self._give_up_after is not None and (
                self._refusals >= max(_REFUSALS, self.waiting)
                or due > self._failing_since + self._give_up_after
            ):
                return False
            with trio.move_on_at(due):
                await self._changed.wait()
                self._changed = trio.Event()
                with suppress(Error):  # the next attempt reports it
                    await self._count_waiting()
                if self._give_up_after is None:
                    due = soon
        return True
