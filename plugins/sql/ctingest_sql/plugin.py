"""The `sql` plugin."""

import ctingest
from ctingest import Command, Option


@ctingest.hookimpl
def ctingest_options() -> list[Option]:
    formats = ("table", "json", "jsonl", "csv")
    return [
        Option(
            "query",
            "one SELECT statement in DuckDB's SQL, on the table ct or the views certificates and "
            "names",
            "QUERY",
            topic="querying",
            is_argument=True,
        ),
        Option(
            "match",
            "query only the entries that match, as in search; repeatable",
            "PATTERN",
            topic="querying",
            separator=",",
        ),
        Option(
            "format",
            "the output format",
            "|".join(formats),
            default="table",
            choices=formats,
            topic="querying",
        ),
    ]


@ctingest.hookimpl
def ctingest_commands() -> list[Command]:
    shared, hidden = ("versions", "storage", "--retry-for"), ("--ledger",)
    return [
        Command(
            "sql",
            "Run a query on the table",
            "ctingest_sql.query",
            ("querying", *shared),
            hidden,
        ),
        Command(
            "read",
            "Print the table's rows as JSON Lines",
            "ctingest_sql.read",
            ("--columns", "--since", "--until", "logs", *shared),
            hidden,
        ),
    ]
