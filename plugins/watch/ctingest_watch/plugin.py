"""The `watch` plugin."""

import re
from dataclasses import replace
from functools import partial
from pathlib import Path

import ctingest
from ctingest import Option, Route, Settings, UsageError, values

_watching = partial(
    Option,
    topic="watching",
)
_alerts = partial(Option, topic="alerts", group="watch-mode")
_inventory = partial(Option, topic="inventory")
_NEEDING_A_LIST = (
    *("notify", "expect", "expect-issuer", "expect-renewals", "warn-expiry", "report-every"),
    *("watch-since", "alerts", "no-table"),
)
_FORMATS = ("table", "json", "csv")


def _server_url(text: str) -> str:
    if not re.fullmatch(r"https?://[\w.:\[\]-]+/?", text, re.ASCII | re.IGNORECASE):
        raise ValueError("an address with no path, such as https://ct.example.com")
    return text.rstrip("/")


def _period(text: str) -> float:
    if not (seconds := values.duration(text)):
        raise ValueError("a time above 0, such as 7d")
    return seconds


@ctingest.hookimpl
def ctingest_options() -> list[Option]:
    return [
        _watching(
            "watchlist",
            "alert on these, one on each line: example.com, .example.com with its subdomains, "
            "~example.com for its lookalikes, ~.example.com for both, *example*, an IP address or "
            "range, or !PATTERN to exclude names; a server then has /alerts and /inventory",
            "FILE",
        ),
        _watching(
            "notify",
            "send alerts to an http(s) webhook, exec:PATH or an Apprise URL; with #digest at its "
            "end, floods come as one message; repeatable; other users can see a flag, so prefer "
            "$CTINGEST_NOTIFY or the config file (default: standard output)",
            "URL",
            repeatable=True,
            is_secret=True,
            variable_separator=r"(?i),(?=\s*(?:[a-z][\w+.-]*://|exec:|$))",
        ),
        _watching(
            "notify-secret",
            "sign webhooks with this key (HMAC-SHA256); other users can see a flag, so prefer "
            "$CTINGEST_NOTIFY_SECRET or the config file",
            "TEXT",
            is_secret=True,
        ),
        _watching(
            "notify-timeout",
            "how long one attempt to send may take",
            "SECONDS",
            values.interval,
            default=30.0,
        ),
        _watching(
            "expect",
            "silence these certificates or public keys: PEM, or a folder of it; repeatable",
            "FILE",
            repeatable=True,
            variable_separator=",",
        ),
        _watching(
            "expect-issuer",
            "silence issuers by name, as in search --issuer; a CA can forge it; repeatable",
            "TEXT",
            repeatable=True,
        ),
        _watching(
            "expect-renewals",
            "silence a certificate whose names were all on expected or acknowledged ones from "
            "the same CA",
        ),
        _watching(
            "warn-expiry",
            "alert when a name's longest certificate has a sixth of its lifetime left, or 30 days "
            "if that is less",
        ),
        _watching(
            "report-every",
            "send a report of what was new, silenced, open and expiring, such as every 7d",
            "TIME",
            _period,
        ),
        _watching(
            "server-url",
            "where people reach the server, so that each alert links to its page (default: the "
            "address of follow --listen, unless that is behind a proxy or on every interface)",
            "URL",
            _server_url,
        ),
        _watching(
            "watch-since",
            "for a new item, alert only on entries logged since then (default: all unexpired)",
            "DATE|30d",
            values.moment,
        ),
        _watching(
            "alerts",
            "the file of what was checked, found and sent; for serve, it too turns on /alerts and "
            "/inventory (default: in a local table's _ctingest/, else under $XDG_STATE_HOME)",
            "FILE",
        ),
        _watching("no-table", "have follow check the entries without storing them"),
        _watching(
            "trouble-after",
            "alert on a log that has been down or behind for this long (default: 10m)",
            "TIME",
            values.duration,
            help_topic="following",
        ),
        _alerts("test", "only send a sample alert to each channel", is_flag_only=True),
        _alerts("list", "only list the past alerts; --since keeps recent ones", is_flag_only=True),
        Option(
            "open",
            "list only the alerts that are not acknowledged",
            topic="alerts",
            is_flag_only=True,
        ),
        _alerts("silenced", "only list what was silenced, and by which rule", is_flag_only=True),
        _alerts(
            "ack",
            "mark an alert as dealt with, or all; repeatable",
            "ID|all",
            repeatable=True,
            is_flag_only=True,
        ),
        Option("note", "with --ack, say why", "TEXT", topic="alerts", is_flag_only=True),
        _alerts(
            "reopen", "take back an --ack; repeatable", "ID|all", repeatable=True, is_flag_only=True
        ),
        _inventory(
            "expiring",
            "only the names that are covered now, and will not be after this long",
            "TIME",
            _period,
        ),
        _inventory("check", "with --expiring, exit with 1 if there are any"),
        _inventory(
            "format", "the output format", "|".join(_FORMATS), default="table", choices=_FORMATS
        ),
    ]


@ctingest.hookimpl
def ctingest_commands() -> list[ctingest.Command]:
    return [
        ctingest.Command(
            "watch",
            "Alert on the table's certificates that match a watch list, then exit",
            "ctingest_watch.commands.watch",
            ("watching", "alerts", "--dry-run", "--since", "storage", "--retry-for"),
            ("--ledger",),
        ),
        ctingest.Command(
            "inventory",
            "List the watched names, and when their certificates expire",
            "ctingest_watch.commands.inventory",
            ("--watchlist", "inventory", "--alerts", "--no-table", "storage", "--retry-for"),
            ("--ledger",),
        ),
    ]


@ctingest.hookimpl
def ctingest_consumers(settings: Settings, command: str) -> list[ctingest.Consumer]:
    if command == "doctor" and not settings["watchlist"]:
        from ctingest_watch.checks import EarlierAlerts

        return [EarlierAlerts()]
    if command != "follow":
        return []
    if settings["watchlist"]:
        from ctingest_watch.consumer import WatchConsumer

        return [WatchConsumer()]
    # The config file may have them for `watch`.
    if given := [name for name in _NEEDING_A_LIST if settings.is_flag(name)]:
        raise UsageError(f"--{given[0]} needs a watch list", remedy="give it --watchlist FILE")
    return []


@ctingest.hookimpl
def ctingest_route(route: Route, settings: Settings) -> Route | None:
    if not settings["no-table"]:
        return None
    from ctingest_watch.location import SCHEME, path_without_table

    if settings.nearest("no-table", "table", "sink") != ["no-table"]:
        raise UsageError("--no-table excludes --table and --sink", remedy="keep one of them")
    return replace(route, main=f"{SCHEME}{path_without_table(settings)}")


@ctingest.hookimpl
def ctingest_sink(url: str, settings: Settings) -> ctingest.Sink | None:
    if not (settings["no-table"] and url.startswith("watch:")):
        return None
    from ctingest_watch.sink import WatchSink

    return WatchSink(Path(url.partition(":")[2]), settings)
