"""The reasons to refuse a request, and their HTTP statuses."""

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


def status_of(error: Error) -> int:
    if isinstance(error, Refusal):
        return error.status
    return 400 if isinstance(error, UsageError) else 503
