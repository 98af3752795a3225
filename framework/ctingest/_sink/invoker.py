"""Calling a sink's code: retrying it after `Retryable`, and naming its plugin when it fails."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import TypeVar

import trio

from ctingest._base.backoff import Backoff, Retries
from ctingest._base.console import logger
from ctingest._base.errors import Error, Retryable, StdoutClosed
from ctingest._plugin.guard import Guard

T = TypeVar("T")

_BACKOFF = Backoff(0.1, 10)


@dataclass(frozen=True)
class SinkInvoker:
    plugin: str
    retry_for: float
    uses_stdout: bool

    async def call(self, doing: str, attempt: Callable[[], Awaitable[T]]) -> T:
        retries = Retries(_BACKOFF, self.retry_for, since=trio.current_time())
        while True:
            try:
                return await attempt()
            except Retryable as error:
                logger.debug("plugin %s could not %s yet: %s", self.plugin, doing, error)
                if not await retries.wait_async():
                    raise self._wrap_error(doing, error) from error
            except (Exception, SystemExit) as error:
                raise self._wrap_error(doing, error) from error

    def _wrap_error(self, doing: str, error: BaseException) -> Error:
        failure = f"the sink of plugin {self.plugin} could not {doing}"
        if isinstance(error, BrokenPipeError) and self.uses_stdout:
            return StdoutClosed()
        if isinstance(error, Retryable):
            logger.debug("%s:", failure, exc_info=error)
            remedy = "run the command again once that has passed, or raise --retry-for"
            return Error(f"{failure}: {error.cause}", remedy=error.remedy or remedy)
        wrapped = Guard(self.plugin).wrap_error(error, failure)
        if not isinstance(error, OSError):
            return wrapped
        # A full disk or a lost connection is no bug, and may pass, so it must not end a service.
        passing = Error(wrapped.cause, remedy=wrapped.remedy)
        passing.plugin = self.plugin
        return passing
