"""The `search` plugin."""

import ctingest
from ctingest import Option, values


@ctingest.hookimpl
def ctingest_options() -> list[Option]:
    syntax = "a name; .example.com includes its subdomains, and * matches any characters"
    formats = ("table", "json", "csv", "names")
    return [
        Option(
            "match",
            "send a --sink only the entries with a name that matches, as in search; repeatable",
            "PATTERN",
            topic="thinning",
            separator=",",
        ),
        Option("pattern", syntax, "PATTERN", topic="searching", is_argument=True),
        Option(
            "unique",
            "show a certificate once, without its copies and its precertificate",
            topic="searching",
        ),
        Option(
            "issuer",
            "only certificates whose issuer's name contains TEXT",
            "TEXT",
            topic="searching",
        ),
        Option(
            "until",
            "only entries that were logged before this time",
            "DATE|30d",
            values.moment,
            topic="searching",
        ),
        Option("unexpired", "only certificates that have not expired", topic="searching"),
        Option("limit", "show only the first N results", "N", values.index, topic="searching"),
        Option(
            "format",
            "the output format",
            "|".join(formats),
            default="table",
            choices=formats,
            topic="searching",
        ),
    ]


@ctingest.hookimpl
def ctingest_commands() -> list[ctingest.Command]:
    topics = (
        "searching",
        "--since",
        "ctingest-versions",
        "--retry-for",
        "logs",
        "storage",
        "ctingest-staging",
    )
    return [
        ctingest.Command(
            "search", "Find certificates by name", "ctingest_search.command", topics, ("--ledger",)
        )
    ]


@ctingest.hookimpl
def ctingest_filter(settings: ctingest.Settings) -> ctingest.Filter | None:
    if settings["match"] is None:
        return None
    from ctingest_search.pattern import Pattern

    return Pattern(settings["match"])
