"""The core's own options."""

import math
import re

from ctingest._settings import Option
from ctingest._spans import MAX_INDEX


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
    Option("quiet", "say only what is wrong", topic="", short="q", group="noise"),
    Option("log", "a log to work on; repeatable", "URL", repeatable=True, topic="logs"),
    Option(
        "from", "take all that is missing from index N on", "N", index, topic="range", group="from"
    ),
    Option("last", "start N entries below the ceiling", "N", index, topic="range", group="from"),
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
