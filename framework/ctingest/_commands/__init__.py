"""The framework's own commands. Each is imported only when it runs."""

from ctingest._plugin.command import Command

_PLANNING = ("logs", "lists", "range", "ceiling", "storage", "staging", "thinning", "fetching")

CORE = (
    Command(
        "run",
        "Fetch the missing entries, then exit",
        "ctingest._commands.run:run",
        (*_PLANNING, "writing", "replicas", "scaling", "--give-up"),
    ),
    Command(
        "gaps",
        "List the entries that run would fetch",
        "ctingest._commands.gaps:gaps",
        (*_PLANNING, "checking"),
        hidden=("scaling",),
    ),
    Command(
        "merge",
        "Move staged rows into the main table",
        "ctingest._commands.merge:merge",
        ("storage", "staging", "merging", "writing", "--retry-for", "replicas"),
        hidden=("--ledger", "lists", "fetching"),
    ),
    Command(
        "follow",
        "Fetch new entries continuously",
        "ctingest._commands.follow",
        (
            *("logs", "lists", "range", "following", "upkeep", "storage", "staging"),
            *("thinning", "fetching", "writing", "keeping", "replicas", "watching", "serving"),
        ),
        # A follower without a server must keep working with a plugin that has its own --token.
        yielding=("serving",),
    ),
    Command(
        "doctor",
        "Check follow's settings, estimate its needs, and find what has gone wrong",
        "ctingest._commands.doctor.command",
        like="follow",
    ),
    Command(
        "status",
        "Show each log's size, stored rows, gaps and lag",
        "ctingest._commands.status:status",
        ("logs", "lists", "storage", "staging", "fetching", "counting"),
    ),
    Command("plugins", "List the plugins and their roles", "ctingest._commands.plugins"),
    Command(
        "completion",
        "Print a completion script for bash or zsh",
        "ctingest._cli.completion",
        ("completion",),
        cli_only=True,
    ),
)
