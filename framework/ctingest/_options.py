"""The core's own options."""

import math
import re
from datetime import UTC, datetime, timedelta

from ctingest._settings import Option
from ctingest._spans import MAX_INDEX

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


def moment(text: str) -> datetime:
    """A date, in UTC unless it says otherwise, or a time ago."""
    ago = re.fullmatch(r"([0-9]{1,5}(?:\.[0-9]+)?) *([smhdw])", text.lower())
    try:
        if ago:
            return datetime.now(UTC) - timedelta(seconds=float(ago[1]) * _UNITS[ago[2]])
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
    Option("to", "stop before index N", "N", index, topic="range"),
    Option(
        "state-file",
        "the live service's state, which sets ceilings (default: certstream_state.json, if there)",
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
    Option("table", "the main table: a path or file://", "URI", default="./ct-table", group="main"),
    Option("sink", "write to this sink in place of the table", "URL", group="main"),
    Option(
        "ledger",
        "progress for a sink that reports none (default: a file under ./.ctingest/)",
        "FILE",
    ),
    Option("check", "exit with 1 if anything is missing", topic="checking"),
)
