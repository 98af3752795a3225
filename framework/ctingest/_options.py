"""The core's own options."""

import math
import re
from datetime import UTC, datetime, timedelta

from ctingest._settings import Option
from ctingest._spans import MAX_INDEX

RETENTION = 86_400.0

_UNITS = {"s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 604_800}


def index(text: str) -> int:
    if re.fullmatch(r"[0-9]{1,19}|[0-9]{1,3}([_,][0-9]{3}){1,6}", text):
        value = int(text.replace(",", ""))
        if value <= MAX_INDEX:
            return value
    raise ValueError("a whole number from 0 to 2^63 - 1")


def seconds(text: str) -> float:
    try:
        value = float(text)
    except ValueError:
        value = math.nan
    if not 0 <= value < math.inf:
        raise ValueError("a number of seconds, 0 or more")
    return value


def interval(text: str) -> float:
    if seconds(text) == 0:
        raise ValueError("a number of seconds above 0")
    return seconds(text)


def duration(text: str) -> float:
    found = re.fullmatch(r"([0-9]{1,9}(?:\.[0-9]+)?) *([smhdw]?)", text.lower())
    # A bare 24 could be meant as hours, and taking it for seconds would delete too much.
    if not found or not (found[2] or float(found[1]) == 0):
        raise ValueError("a time with its unit, such as 90s, 12h or 7d")
    return float(found[1]) * _UNITS[found[2] or "s"]


def address(text: str) -> tuple[str, int]:
    host, _, port = text.rpartition(":")
    if not (port.isascii() and port.isdecimal() and len(port) <= 5 and int(port) < 1 << 16):
        raise ValueError("a port, or HOST:PORT")
    return host.strip("[]") or "127.0.0.1", int(port)


def moment(text: str) -> datetime:
    """A date, in UTC unless it says otherwise, or a time ago."""
    try:
        if text[-1:].lower() in _UNITS:
            return datetime.now(UTC) - timedelta(seconds=duration(text))
        date = datetime.fromisoformat(text.upper())
    except (ValueError, OverflowError):
        raise ValueError("a date such as 2026-05-01, or a time ago such as 30d or 12h") from None
    return date.replace(tzinfo=date.tzinfo or UTC)


# These decide which other options exist, so they are read first.
EARLY = (
    Option("config", "read settings from this file (default: ctingest.toml)", "FILE", topic=""),
    Option("plugin", "prefer this plugin, or load this module", "NAME", repeatable=True, topic=""),
    Option("no-plugin", "turn this plugin off", "NAME", repeatable=True, topic=""),
)

CORE = (
    *EARLY,
    Option("json", "print one JSON object on standard output", topic=""),
    Option("verbose", "say more on standard error", topic="", short="v", group="noise"),
    Option("quiet", "say only what failed", topic="", short="q", group="noise"),
    Option(
        "log-format",
        "how messages are written",
        "text|json",
        default="text",
        choices=("text", "json"),
        topic="",
    ),
    Option(
        "log", "a log to work on, or its archive; repeatable", "URL", repeatable=True, topic="logs"
    ),
    Option(
        "from", "take all that is missing from index N on", "N", index, topic="range", group="from"
    ),
    Option("last", "start N entries below the ceiling", "N", index, topic="range", group="from"),
    Option(
        "since",
        "start at this time, by the log's clock",
        "DATE|30d",
        moment,
        topic="range",
        group="from",
    ),
    Option("to", "stop before index N", "N", index, topic="ceiling"),
    Option(
        "state-file",
        "the live service's state: follow writes it, and run takes ceilings from it",
        "FILE",
        topic="range",
    ),
    Option(
        "retry-for",
        "give up a range that has failed for this long with no progress",
        "SECONDS",
        seconds,
        default=60.0,
        topic="fetching",
    ),
    Option(
        "table",
        "the main table: a path, file:// or s3://",
        "URI",
        default="./ct-table",
        group="main",
    ),
    Option("sink", "write to this sink in place of the table", "URL", group="main"),
    Option(
        "ledger",
        "progress for a sink that reports none (default: a file under ./.ctingest/)",
        "FILE",
    ),
    Option("dry-run", "print the counts, and change nothing", topic="merging"),
    Option("vacuum", "also delete dead files", topic="optimizing"),
    Option(
        "retention",
        "how long dead files are kept for readers of older versions (default: 24h)",
        "TIME",
        duration,
        topic="upkeep",
    ),
    Option(
        "poll",
        "ask each log for its head this often",
        "SECONDS",
        interval,
        default=10.0,
        topic="following",
    ),
    Option(
        "commit-every", "commit this often", "SECONDS", seconds, default=30.0, topic="following"
    ),
    Option(
        "list-every",
        "choose the logs again this often",
        "SECONDS",
        interval,
        default=3600.0,
        topic="following",
    ),
    Option(
        "metrics",
        "serve /metrics and /health, on loopback unless a host is given",
        "[HOST:]PORT",
        address,
        topic="following",
    ),
    Option("check", "exit with 1 if anything is missing", topic="checking"),
)
