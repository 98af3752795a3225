"""Expected failures. Each prints as one line; any other exception is a bug, with a traceback."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any


class Error(Exception):
    """A log, a table or a sink has failed: `Error("the cause", remedy="what to do")`.

    It prints as "the cause; what to do", and the command exits with 1.
    """

    exit_code = 1
    """The exit code of a command that ends with this error."""
    remedy = ""
    """What the user can do about it."""
    plugin: str | None = None
    """The plugin that the message names, if any."""
    result: Any = None
    """From a `Client` method: the result so far, or None if the command produced none."""

    def __init__(self, *args: object, remedy: str = "") -> None:
        if remedy:
            self.cause, self.remedy = " ".join(map(str, args)), remedy
            args = (f"{self.cause}; {remedy}",)
        super().__init__(*args)

    @cached_property
    def cause(self) -> str:
        """The message without the remedy."""
        return str(self)


class FatalError(Error):
    """A failure that retrying cannot fix. `follow` stops on it, and retries any other `Error`."""


class UsageError(FatalError):
    """The flags, the config file or the state file are wrong. The command exits with 2."""

    exit_code = 2
    """The exit code for wrong usage."""


class Retryable(Error):
    """Raised by a sink or a channel to have the same call made again, after a pause."""


class StdoutClosed(FatalError):
    """The reader of standard output has closed it, as `head` does. The command exits with 0."""

    def __init__(self, message: str = "standard output was closed") -> None:
        super().__init__(message)


class Interrupted(Error):
    """A signal or `Client.interrupt` has stopped the command."""

    def __init__(self, *_: object) -> None:  # `pickle` passes the message back
        super().__init__("interrupted", remedy="run the same command again to continue")


def flatten_group(error: BaseException) -> Iterator[BaseException]:
    """The exceptions inside nested exception groups, or the exception itself."""
    if isinstance(error, BaseExceptionGroup):
        for inner in error.exceptions:
            yield from flatten_group(inner)
    else:
        yield error


def expected_error(caught: BaseException) -> Error | None:
    """The first `Error` in what was caught, or None if it holds any other exception."""
    found = list(flatten_group(caught))
    errors = [error for error in found if isinstance(error, Error)]
    return errors[0] if len(errors) == len(found) else None


def describe(error: BaseException) -> str:
    """The type and the message of any exception, on one line."""
    text = " ".join(str(error).split())
    return f"{type(error).__name__}: {text}" if text else type(error).__name__


def rephrase(error: Error, *, before: str = "", after: str = "") -> Error:
    """A copy with text around its cause. It has one of our own types, so it can be pickled."""
    kind = next(each for each in (UsageError, FatalError, Error) if isinstance(error, each))
    # A plugin's subclass may build its message in its own way.
    copy = kind(f"{before}{error.cause if error.remedy else error}{after}", remedy=error.remedy)
    copy.plugin = error.plugin
    return copy
