"""The `serve` plugin."""

import logging
from functools import partial

import ctingest
from ctingest import Option, Settings, UsageError, values

logger = logging.getLogger("ctingest.serve")

_serving = partial(Option, topic="serving")


@ctingest.hookimpl
def ctingest_options() -> list[Option]:
    return [
        _serving(
            "listen",
            "where to serve the pages, the API and the feed; any host but loopback needs --token "
            "or --public (default for serve: 127.0.0.1:8080); with it, follow also keeps the index",
            "[HOST:]PORT",
            values.address,
        ),
        _serving(
            "token",
            "require one of these tokens, of at least 16 characters beyond loopback; repeatable; "
            "other users can see a flag, so prefer $CTINGEST_TOKEN or the config file",
            "TEXT",
            repeatable=True,
            variable_separator=",",
            is_secret=True,
        ),
        _serving("public", "serve anyone who can connect, with no token"),
        _serving(
            "allow-host",
            "a name by which browsers reach this server, as through a proxy; repeatable",
            "NAME",
            repeatable=True,
            variable_separator=",",
        ),
        _serving(
            "feed-window",
            "leave out of the feed the rows that were logged this long before their commit, "
            "unless a follower was catching up (default: 7d)",
            "TIME",
            values.duration,
        ),
        _serving(
            "query-timeout", "how long a query may take", "SECONDS", values.interval, default=30.0
        ),
        _serving(
            "max-queries",
            "queries that run at once; four times as many may wait",
            "N",
            values.count,
            default=4,
        ),
        _serving("max-clients", "clients of the feed at once", "N", values.count, default=500),
    ]


@ctingest.hookimpl
def ctingest_commands() -> list[ctingest.Command]:
    return [
        ctingest.Command(
            "serve",
            "Serve search pages, an API and a certstream feed from the table",
            "ctingest_serve.command",
            (
                "serving",
                "--watchlist",
                "--alerts",
                "--no-table",
                "storage",
                "--log-list",
                "--contact",
            ),
            ("--ledger", "fetching"),
        )
    ]


@ctingest.hookimpl
def ctingest_consumers(settings: Settings, command: str) -> list[ctingest.Consumer]:
    if command != "follow" or not _follower_listens(settings):
        return []
    from ctingest_search.index.command import IndexConsumer
    from ctingest_serve.service.supervisor import ServerSupervisor

    # This index replaces the search plugin's, which only updates one that exists.
    return [IndexConsumer(incremental=True, creates=True), ServerSupervisor()]


def _follower_listens(settings: Settings) -> bool:
    """A variable, or a key above the config file's sections, may be for a separate `serve`."""
    if settings.is_explicit("listen") or settings.is_from_section("listen"):
        return True
    remedy = "pass --listen PORT, or set listen under [follow] in the config file"
    if given := [each.name for each in ctingest_options() if settings.is_flag(each.name)]:
        raise UsageError(f"--{given[0]} is for the server, and none is started", remedy=remedy)
    if settings["listen"]:
        logger.info("The setting listen is left to `serve`; to serve from here, %s", remedy)
    return False
