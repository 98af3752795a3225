"""Reading HTTP's Retry-After header."""

import time
from contextlib import suppress
from datetime import UTC
from email.utils import parsedate_to_datetime


def retry_after(header: str, date: str = "") -> float | None:
    """The seconds in a Retry-After header, which is a number or a date. None if it is invalid.

    A date is counted from the reply's own `date`, since the server's clock may differ from ours.
    """
    with suppress(ValueError):
        return max(0.0, float(header))
    if (until := _unix_time(header)) is None:
        return None
    return max(0.0, until - (_unix_time(date) or time.time()))


def _unix_time(date: str) -> float | None:
    try:
        parsed = parsedate_to_datetime(date)
        # The parser drops a zone that it does not know. HTTP's one form with no zone is in UTC.
        if parsed.tzinfo is None and date.split()[-1].isalpha():
            return None
        return parsed.replace(tzinfo=parsed.tzinfo or UTC).timestamp()
    except (ValueError, OverflowError):
        return None
