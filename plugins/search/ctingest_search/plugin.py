"""The `search` plugin."""

import ctingest
from ctingest import Option, values


@ctingest.hookimpl
def ctingest_options() -> list[Option]:
    syntax = "example.com, .example.com for all below it too, or * for any run of characters"
    formats = ("table", "json", "csv", "names")
    return [
        Option(
            "match", "send a --sink only the entries with such a name", "PATTERN", topic="thinning"
        ),
        Option("pattern", syntax, "PATTERN", topic="searching", is_argument=True),
        Option("unique", "fold a certificate's copies, and its precertificate", topic="searching"),
        Option("issuer", "only if the issuer's name has TEXT in it", "TEXT", topic="searching"),
        Option(
            "until", "only if logged before this time", "DATE|30d", values.moment, topic="searching"
        ),
        Option("unexpired", "only certificates that have not expired", topic="searching"),
        Option("limit", "print the first N results alone", "N", values.index, topic="searching"),
        Option(
            "format",
            "how to print",
            "|".join(formats),
            default="table",
            choices=formats,
            topic="searching",
        ),
    ]


@ctingest.hookimpl
def ctingest_commands() -> list[ctingest.Command]:
    topics = ("searching", "--since", "logs", "storage")
    return [
        ctingest.Command("search", "Find certificates by name", "ctingest_search.command", topics)
    ]


@ctingest.hookimpl
def ctingest_filter(settings: ctingest.Settings) -> ctingest.Filter | None:
    if settings["match"] is None:
        return None
    from ctingest_search.pattern import Pattern

    return Pattern(settings["match"])
