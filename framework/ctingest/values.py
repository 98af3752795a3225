"""Parsers for the values of options. The `ValueError` of each says what was expected."""

import math
import re
from datetime import UTC, datetime, timedelta

from ctingest._base.spans import MAX_INDEX

__all__ = [
    "address",
    "count",
    "duration",
    "hexadecimal",
    "index",
    "interval",
    "moment",
    "period",
    "seconds",
]

_UNITS = {"s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 604_800}


def index(text: str) -> int:
    """A log index: a whole number from 0, optionally with `,` or `_` between thousands."""
    if re.fullmatch(r"[0-9]{1,19}|[0-9]{1,3}([_,][0-9]{3}){1,6}", text):
        value = int(text.replace(",", ""))
        if value <= MAX_INDEX:
            return value
    raise ValueError("a whole number from 0 to 2^63 - 1")


def count(text: str) -> int:
    """A whole number above 0."""
    if not (re.fullmatch(r"[0-9]{1,9}", text) and int(text)):
        raise ValueError("a whole number above 0")
    return int(text)


def seconds(text: str) -> float:
    """A number of seconds, 0 or more."""
    try:
        value = float(text)
    except ValueError:
        value = math.nan
    if not 0 <= value < math.inf:
        raise ValueError("a number of seconds, 0 or more")
    return value


def interval(text: str) -> float:
    """A number of seconds above 0."""
    if seconds(text) == 0:
        raise ValueError("a number of seconds above 0")
    return seconds(text)


def duration(text: str) -> float:
    """Seconds, from a number with the unit `s`, `m`, `h`, `d` or `w`."""
    found = re.fullmatch(r"([0-9]{1,9}(?:\.[0-9]+)?) *([smhdw]?)", text.lower())
    # A bare 24 could be meant as hours, and taking it for seconds would delete too much.
    if not found or not (found[2] or float(found[1]) == 0):
        raise ValueError("a time with its unit, such as 90s, 12h or 7d")
    return float(found[1]) * _UNITS[found[2] or "s"]


def period(text: str) -> float:
    """Seconds above 0, from a number with the unit `s`, `h`, `d` or `w`. `forever` is infinite."""
    if text.lower() == "forever":
        return math.inf
    # Taking months for minutes would delete nearly everything.
    if not re.fullmatch(r"[0-9.]*[1-9][0-9.]* *[shdw]", text.lower()):
        raise ValueError("a time above 0 in s, h, d or w, such as 90d, or `forever`")
    return duration(text)


def address(text: str) -> tuple[str, int]:
    """The host and the port, from `[HOST:]PORT`. The default host is 127.0.0.1."""
    host, _, port = text.rpartition(":")
    if not (port.isascii() and port.isdecimal() and len(port) <= 5 and int(port) < 1 << 16):
        raise ValueError("a port, or HOST:PORT")
    if re.search(r"[/@\s]", host):
        raise ValueError("a port, or HOST:PORT with no scheme and no spaces")
    return host.strip("[]") or "127.0.0.1", int(port)


def hexadecimal(text: str, digits: int | None = None) -> str:
    """Hex in any case, with or without colons or spaces, as digits in lower case."""
    plain = re.sub("^0x|[: ]", "", text.lower())
    if not re.fullmatch("[0-9a-f]+", plain) or len(plain) != (digits or min(len(plain), 512)):
        raise ValueError(f"{digits or 'up to 512'} hex digits, with or without colons")
    return plain


def moment(text: str) -> datetime:
    """A time, from an ISO date (in UTC unless it has an offset) or a duration before now."""
    try:
        if text[-1:].lower() in _UNITS:
            return datetime.now(UTC) - timedelta(seconds=duration(text))
        date = datetime.fromisoformat(text.upper())
        return date.replace(tzinfo=date.tzinfo or UTC).astimezone(UTC)
    except (ValueError, OverflowError):
        raise ValueError("a date such as 2026-05-01, or a time ago such as 30d or 12h") from None
