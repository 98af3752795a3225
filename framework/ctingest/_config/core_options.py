"""The framework's own options."""

from ctingest._config.settings import Option
from ctingest.values import address, index, interval, moment, seconds

# Before a URL, a host or a path, or after an archive.
_COMMA_BETWEEN_LOGS = r",(?=\s*(?:\w+://|[\w.-]+\.\w+(?::\d+)?(?:/|,|$)|[~.]*/|$))|(?<=\.zip),"

# These decide which other options exist, so they are read before any plugin is loaded.
LOADING = (
    Option("config", "read settings from this file (default: ctingest.toml)", "FILE", topic=""),
    Option(
        "plugin",
        "prefer this installed plugin, or load a module or a .py file as one",
        "NAME",
        repeatable=True,
        variable_separator=",",
        topic="",
    ),
    Option(
        "no-plugin",
        "turn this plugin off",
        "NAME",
        repeatable=True,
        variable_separator=",",
        topic="",
    ),
)

MESSAGES = (
    Option("verbose", "show details and plugins' tracebacks", topic="", short="v", group="noise"),
    Option("quiet", "show errors only", topic="", short="q", group="noise"),
    Option(
        "log-format",
        "the format of messages on standard error",
        "text|json",
        default="text",
        choices=("text", "json"),
        topic="",
    ),
)

CORE = (
    *LOADING,
    Option("json", "print the result as one JSON object", topic=""),
    *MESSAGES,
    Option(
        "log",
        "a log's URL, or its archive; repeatable",
        "URL",
        repeatable=True,
        variable_separator=_COMMA_BETWEEN_LOGS,
        topic="logs",
    ),
    Option("from", "start at index N", "N", index, topic="range", group="from"),
    Option("last", "start N entries before the end", "N", index, topic="range", group="from"),
    Option(
        "since",
        "start at the entries that were logged at this time",
        "DATE|30d",
        moment,
        topic="range",
        group="from",
    ),
    Option("to", "stop before index N", "N", index, topic="ceiling"),
    Option(
        "state-file",
        "the live service's state file: follow writes it, and run stops below its indexes",
        "FILE",
        topic="range",
        group="state",
    ),
    Option(
        "no-state-file",
        "ignore any state file, such as one that a stopped service has left",
        topic="range",
        group="state",
    ),
    Option(
        "retry-for",
        "give up on a log or a sink after it has failed for this long",
        "SECONDS",
        seconds,
        default=60.0,
        topic="fetching",
    ),
    Option("table", "the main table's path or URI", "URI", default="./ct-table"),
    Option("sink", "use this sink instead of the table", "URL", is_secret=True),
    Option(
        "ledger",
        "the file that records what a sink was sent (default: in .ctingest/ beside a jsonl: file; "
        "in ./.ctingest/ for a follower's jsonl:-; "
        "under $XDG_STATE_HOME/ctingest/ledgers for Kafka and PostgreSQL)",
        "FILE",
    ),
    Option(
        "columns",
        "the columns to store, send or read: their names, or the sets all, metadata and names",
        "A,B",
        repeatable=True,
        variable_separator=",",
        topic="thinning",
    ),
    Option("dry-run", "print the counts, and change nothing", topic="merging"),
    Option(
        "at-version",
        "read the table as it was at this version",
        "N",
        index,
        topic="versions",
        is_flag_only=True,
    ),
    Option(
        "poll",
        "how often to check for new entries (default: 10 for each log; 0.5 for export's table)",
        "SECONDS",
        interval,
        default=10.0,
        topic="following",
    ),
    Option(
        "commit-every", "how often to commit", "SECONDS", seconds, default=2.0, topic="following"
    ),
    Option(
        "list-every",
        "how often to reload the list of logs",
        "SECONDS",
        interval,
        default=3600.0,
        topic="following",
    ),
    Option(
        "give-up",
        "stop trying to finish this log, which has left the list and gone offline; repeatable",
        "URL",
        repeatable=True,
        variable_separator=_COMMA_BETWEEN_LOGS,
        topic="following",
    ),
    Option(
        "metrics",
        "serve /metrics and /health, on loopback unless a host is given",
        "[HOST:]PORT",
        address,
        topic="following",
    ),
    Option(
        "daily",
        "also count each log's entries by the day that they were logged",
        topic="counting",
    ),
    Option("check", "check every file, and exit with 1 if any entry is missing", topic="checking"),
    Option(
        "shell",
        'bash or zsh; load the script with: eval "$(ctingest completion bash)"',
        "SHELL",
        choices=("bash", "zsh"),
        topic="completion",
        is_argument=True,
    ),
)
