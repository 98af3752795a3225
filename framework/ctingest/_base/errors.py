"""Expected failures. Each prints as one line; anything else is a bug and keeps its traceback."""

from collections.abc import Iterator


class Error(Exception):
    """Something is wrong with a log, a table or a sink. The message gives cause and remedy."""

    exit_code = 1


class FatalError(Error):
    """A failure that waiting will not mend. `follow` rides out any other."""


class UsageError(FatalError):
    """The flags, the config file or the state file are wrong, so trying again cannot help."""

    exit_code = 2


class StdoutClosed(FatalError):
    """Whoever read our standard output has seen enough, as `head` does. That is no failure."""


class Retryable(Error):
    """Raised by a sink when the same call may well succeed a little later."""


def flatten_group(error: BaseException) -> Iterator[BaseException]:
    """The exceptions inside however many groups the nurseries wrapped around them."""
    if isinstance(error, BaseExceptionGroup):
        for inner in error.exceptions:
            yield from flatten_group(inner)
    else:
        yield error


def describe(error: BaseException) -> str:
    """A stranger's exception, in words that fit inside one of our lines."""
    text = " ".join(str(error).split())
    return f"{type(error).__name__}: {text}" if text else type(error).__name__


def naming(plugin: str, error: Error) -> Error:
    """A failure of the same kind that says whose it is."""
    kind = next(each for each in (UsageError, FatalError, Error) if isinstance(error, each))
    return kind(f"{error} (plugin {plugin})")
