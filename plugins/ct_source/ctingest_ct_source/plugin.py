"""The `ct` plugin: the source for Certificate Transparency logs, and its commands."""

import math

import ctingest
from ctingest import Command, Option
from ctingest.values import count


def _rate(text: str) -> float:
    try:
        if 0 < float(text) < math.inf:
            return float(text)
    except ValueError:
        pass
    raise ValueError("a number above 0")


def _contact(text: str) -> str:
    if not (text.isascii() and text.isprintable() and len(text) <= 200):
        raise ValueError("an address or a URL, in at most 200 characters of plain ASCII")
    return text


@ctingest.hookimpl
def ctingest_options() -> list[Option]:
    return [
        Option(
            "logs",
            "the active logs whose name, operator or URL contains TEXT, or `all`; repeatable",
            "TEXT",
            repeatable=True,
            variable_separator=r",(?!\s)",  # an operator may be "Example, Inc."
            topic="lists",
        ),
        Option(
            "log-list",
            "the v3 log list that has the logs' names and keys, or `apple` (default: Chrome's)",
            "FILE|URL",
            topic="lists",
        ),
        Option(
            "verify",
            "auto proves entries where the log serves proofs; strict stores only proved ones",
            "auto|strict|off",
            default="auto",
            choices=("auto", "strict", "off"),
            topic="fetching",
        ),
        Option(
            "contact",
            "an address at which log operators can reach you",
            "TEXT",
            _contact,
            topic="fetching",
        ),
        Option("rate", "at most N requests a second to each log", "N", _rate, topic="fetching"),
        Option(
            "max-reply",
            "refuse a reply of more than MIB mebibytes, or that inflates to more than twice that",
            "MIB",
            count,
            default=32,
            topic="fetching",
        ),
        Option(
            "chain-der",
            "store each issuer's certificate in `chain`",
            topic="fetching",
            help_topic="writing",
        ),
        Option("transport", "settings for each log's connections", is_table=True),
        Option("deep", "also decode each entry again, and compare all columns", topic="proving"),
        Option(
            "repair",
            "fetch the bad rows again, and with --deep the incomplete ones",
            topic="proving",
        ),
        Option("all", "also list the logs that are not active", topic="listing"),
    ]


@ctingest.hookimpl
def ctingest_commands() -> list[Command]:
    return [
        Command(
            "verify",
            "Prove the stored rows against the logs' signed heads",
            "ctingest_ct_source.commands.verify",
            (
                "logs",
                "lists",
                "proving",
                "storage",
                "staging",
                "fetching",
                "writing",
                "scaling",
            ),
            hidden=("--ledger",),
        ),
        Command(
            "logs",
            "List the known logs",
            "ctingest_ct_source.commands.logs",
            ("lists", "listing", "--contact"),
        ),
    ]


@ctingest.hookimpl
def ctingest_columns() -> list[ctingest.DerivedColumn]:
    from ctingest_certificates.batch.derived import COLUMNS

    return COLUMNS


@ctingest.hookimpl
def ctingest_source(settings: ctingest.Settings) -> ctingest.Source:
    from ctingest_ct_source.source.connection import CTSource

    # The source is sent to workers, so it gets no setting that may hold a password.
    names = {"retry-for", *(option.name for option in ctingest_options())}
    return CTSource(ctingest.Settings({name: settings[name] for name in names}, settings.given))
