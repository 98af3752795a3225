"""The `watch` plugin."""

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
_NEEDING_A_LIST = ("notify", "expect", "expect-issuer", "watch-since", "alerts", "no-table")


@ctingest.hookimpl
def ctingest_options() -> list[Option]:
    return [
        _watching(
            "watchlist",
            "alert on these, one on each line: example.com, .example.com with its subdomains, "
            "~example.com for its lookalikes, *example*, or an IP address or range",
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
            "watch-since",
            "check a new item only against entries logged since then (default: all unexpired)",
            "DATE|30d",
            values.moment,
        ),
        _watching(
            "alerts",
            "the file of what was checked, found and sent (default: in a local table's "
            "_ctingest/, else under $XDG_STATE_HOME)",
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
        _alerts("list", "only list the past alerts", is_flag_only=True),
        _alerts("silenced", "only list the certificates that were expected", is_flag_only=True),
    ]


@ctingest.hookimpl
def ctingest_commands() -> list[ctingest.Command]:
    return [
        ctingest.Command(
            "watch",
            "Alert on the table's certificates that match a watch list, then exit",
            "ctingest_watch.command",
            ("watching", "alerts", "storage", "--retry-for"),
            ("--ledger",),
        )
    ]


@ctingest.hookimpl
def ctingest_consumers(settings: Settings, command: str) -> list[ctingest.Consumer]:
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
