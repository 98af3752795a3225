"""The `ct` plugin: the source for Certificate Transparency logs, and its commands."""

import math

import ctingest
from ctingest import Command, Option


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
            "the active listed logs whose name, operator or URL has TEXT in it, or `all`",
            "TEXT",
            repeatable=True,
            topic="lists",
        ),
        Option(
            "log-list",
            "a v3 log list, or `apple`; it describes logs and selects none (default: Chrome's)",
            "FILE|URL",
            topic="lists",
        ),
        Option(
            "verify",
            "auto proves what the log allows; strict stores nothing unproven",
            "auto|strict|off",
            default="auto",
            choices=("auto", "strict", "off"),
            topic="fetching",
        ),
        Option("contact", "how operators can reach you", "TEXT", _contact, topic="fetching"),
        Option("rate", "at most N requests a second to each log", "N", _rate, topic="fetching"),
        Option("chain-der", "keep each issuer's certificate in `chain`", topic="fetching"),
        Option("transport", "settings for each log's connections", is_table=True),
        Option("deep", "also decode each leaf again, and compare all columns", topic="proving"),
        Option("repair", "fetch the bad spans, and replace them in one commit", topic="proving"),
        Option("all", "also list the logs that are not active", topic="listing"),
    ]


@ctingest.hookimpl
def ctingest_commands() -> list[Command]:
    return [
        Command(
            "verify",
            "Prove the stored rows against the logs' signed heads",
            "ctingest_ct_source.commands.verify",
            ("logs", "lists", "proving", "storage", "fetching"),
        ),
        Command(
            "logs", "List the known logs", "ctingest_ct_source.commands.logs", ("lists", "listing")
        ),
    ]


@ctingest.hookimpl
def ctingest_source(settings: ctingest.Settings) -> ctingest.Source:
    from ctingest_ct_source.source.connection import CTSource

    # It is sent to workers, who have no need of a sink's password.
    names = {"retry-for", *(option.name for option in ctingest_options())}
    return CTSource(ctingest.Settings({name: settings[name] for name in names}, settings.given))
