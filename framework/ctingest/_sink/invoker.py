"""Calling a sink's code: again while it raises `Retryable`, and naming it when it fails."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import TypeVar

import trio

from ctingest._base.console import logger
from ctingest._base.errors import Error, FatalError, Retryable, StdoutClosed, describe, naming

T = TypeVar("T")


@dataclass(frozen=True)
class SinkInvoker:
    plugin: str
    retry_for: float
    uses_stdout: bool

    async def call(self, doing: str, attempt: Callable[[], Awaitable[T]]) -> T:
        deadline, pause = trio.current_time() + self.retry_for, 0.1
        while True:
            try:
                return await attempt()
            except (Exception, SystemExit) as error:
                if not isinstance(error, Retryable) or trio.current_time() >= deadline:
                    raise self._wrap_error(doing, error) from None
                logger.debug("plugin %s could not %s yet: %s", self.plugin, doing, error)
            await trio.sleep_until(min(trio.current_time() + pause, deadline))
            pause = min(pause * 2, 10)

    def _wrap_error(self, doing: str, error: BaseException) -> Error:
        cause = f"the sink of plugin {self.plugin} could not {doing}"
        if isinstance(error, BrokenPipeError) and self.uses_stdout:
            return StdoutClosed()
        if isinstance(error, Error) and not isinstance(error, Retryable):
            return naming(self.plugin, error)
        kind = Error if isinstance(error, Retryable) else FatalError
        return kind(f"{cause}: {describe(error)}; mend that, and run again to carry on")
