"""The core's own options."""

from ctingest._config.settings import Option
from ctingest.values import address, duration, index, interval, moment, seconds

RETENTION = 86_400.0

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
    ),
    Option("sink", "write to this sink in place of the table", "URL", is_secret=True),
    Option(
        "ledger",
        "progress for a sink that reports none (default: a file under ./.ctingest/)",
        "FILE",
    ),
    Option(
        "columns",
        "send a --sink these columns alone, and the key",
        "A,B",
        repeatable=True,
        topic="thinning",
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
