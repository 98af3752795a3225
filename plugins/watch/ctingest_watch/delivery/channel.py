"""A channel, as a sender uses it."""

import inspect
from dataclasses import dataclass

import trio

import ctingest
from ctingest import Error, Retryable, redact
from ctingest_watch.messages.alert import Alert

_LONGEST_REASON = 400


class NotSent(Retryable):
    """Its text has no part of the channel's URL."""

    def __init__(self, reason: str, *, retry_after: float = 0, is_refusal: bool = False) -> None:
        super().__init__(reason)
        self.retry_after = retry_after
        self.is_refusal = is_refusal
        """Whether the other side works, and is likely to give the same answer again."""


@dataclass(frozen=True)
class Channel:
    id: str
    """A hash of its URL."""
    name: str
    """For messages and metrics. It has no secret."""
    target: ctingest.Channel
    digest_from: int | None = None
    """If set, this many waiting alerts, or more, are sent as one."""
    takes_each: bool = False
    """Whether it gets each of a lookback's alerts, and not their summary."""
    plugin: str | None = None
    """The outside plugin that offered it."""

    async def send(self, alert: Alert, seconds: float) -> None:
        """Raises `NotSent`, whatever has failed."""
        with trio.move_on_after(seconds) as scope:
            try:
                await self._call(alert.with_keys())
            except NotSent:
                raise
            except Error as error:
                reason = redact(error.cause)[:_LONGEST_REASON] or type(error).__name__
                raise NotSent(reason, is_refusal=not isinstance(error, Retryable)) from None
            except (Exception, SystemExit) as error:  # its text may have the URL
                suspect = (
                    f"plugin {self.plugin}" if self.plugin else "any proxy and SSL_* variables"
                )
                raise NotSent(f"it failed with {type(error).__name__}; check {suspect}") from None
        if scope.cancelled_caught:
            raise NotSent(f"it did not finish within {seconds:g} s")

    async def _call(self, alert: Alert) -> None:
        if inspect.iscoroutinefunction(send := self.target.send):
            await send(alert)
            return
        # A decorator can hide that a function is async, and trio refuses a bare coroutine.
        [result] = await trio.to_thread.run_sync(lambda: [send(alert)], abandon_on_cancel=True)
        if inspect.isawaitable(result):
            await result
