"""The `sql` plugin."""

import ctingest
from ctingest import Command, Option

ADDED_IN = "0.2"


@ctingest.hookimpl
def ctingest_options() -> list[Option]:
    formats = ("table", "json", "jsonl", "csv")
    return [
        Option(
            "query",
            "one SELECT statement in DuckDB's SQL, in which the table is called ct",
            "QUERY",
            topic="ctingest-querying",
            is_argument=True,
            added_in="0.2",
        ),
        Option(
            "format",
            "the output format",
            "|".join(formats),
            default="table",
            choices=formats,
            topic="ctingest-querying",
        ),
    ]


@ctingest.hookimpl
def ctingest_commands() -> list[Command]:
    shared, hidden = ("ctingest-versions", "storage", "--retry-for"), ("--ledger",)
    return [
        Command(
            "sql",
            "Run a query on the table",
            "ctingest_sql.query",
            ("ctingest-querying", *shared),
            hidden,
            added_in="0.2",
        ),
        Command(
            "read",
            "Print the table's rows as JSON Lines",
            "ctingest_sql.read",
            ("--columns", "--since", "--until", "logs", *shared),
            hidden,
            added_in="0.2",
        ),
    ]
