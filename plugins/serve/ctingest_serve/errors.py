"""The reasons to refuse a request, and their HTTP statuses."""

from collections.abc import Iterator
from contextlib import contextmanager

from ctingest import Error, UsageError


class Refusal(Error):
    status: int


class Unauthorized(Refusal):
    status = 401


class Forbidden(Refusal):
    status = 403


class NotFound(Refusal):
    status = 404


class Expired(Refusal):
    status = 410


class TooManyQueries(Refusal):
    status = 429


class TooManyGuesses(Refusal):
    status = 429


class Stopping(Refusal):
    status = 503


class Misconfigured(Refusal):
    status = 503


class TimedOut(Refusal):
    status = 504


@contextmanager
def blaming_the_server() -> Iterator[None]:
    """For work in which a usage error is about the server's own files, and not the request."""
    try:
        yield
    except UsageError as error:
        raise Misconfigured(error.cause, remedy=error.remedy) from None


def status_of(error: Error) -> int:
    if isinstance(error, Refusal):
        return error.status
    return 400 if isinstance(error, UsageError) else 503
