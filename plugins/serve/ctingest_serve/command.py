"""`ctingest serve`: open the table, and answer requests until stopped."""

import logging
import os
import socket
from contextlib import aclosing
from dataclasses import dataclass
from functools import partial
from ipaddress import ip_address
from pathlib import Path

import trio

from ctingest import Context, Error, Report, Settings, UsageError, mask_secret
from ctingest.jobs import open_job, stoppable
from ctingest_watch.location import alerts_path, path_without_table
from ctingest_watch.rules.watchlist import read_watchlist

try:
    from ctingest_serve.app import create_app
    from ctingest_serve.feed.feed import Feed
    from ctingest_serve.follower_link import FollowerLink
    from ctingest_serve.queries.pool import Pool
    from ctingest_serve.server import serve_connections
    from ctingest_serve.watching.watch import Watch
    from ctingest_serve.web.access.policy import Policy, host_of
    from ctingest_serve.web.site import Site
except ModuleNotFoundError as error:
    raise UsageError(f"serve needs {error.name}", remedy="install the `serve` extra") from None

logger = logging.getLogger("ctingest.serve")

_DEFAULT_ADDRESS = ("127.0.0.1", 8080)
_SHORTEST_EXPOSED_TOKEN = 16
_MAKE_TOKEN = "make one with `openssl rand -hex 16`"


@dataclass(frozen=True)
class ServeResult:
    url: str


async def run(context: Context) -> Report[ServeResult]:
    check_exposure(context.settings)
    with listen(*_address(context.settings)) as listener:
        return await serve(context, listener)


async def serve(
    context: Context, listener: socket.socket, follower: FollowerLink | None = None
) -> Report[ServeResult]:
    """Until stopped. There is a `follower` under `follow --listen`."""
    settings = context.settings
    host, _ = _address(settings)
    for each in settings["token"]:
        mask_secret(each)
    if settings.get("no-table"):
        # The follower's sink would create the alerts file. The server only needs its path.
        alerts = str(path_without_table(settings))
        context = context.with_settings({"no-table": False, "alerts": alerts})
    policy = Policy(
        settings["token"], [host, *settings["allow-host"]], reports_details=bool(follower)
    )
    policy.sessions.delete_expired()
    await _serve(context, policy, listener, url := url_of(host, listener), follower)
    return Report(ServeResult(url))


def url_of(host: str, listener: socket.socket) -> str:
    return f"http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}/"


def _address(settings: Settings) -> tuple[str, int]:
    return settings["listen"] or _DEFAULT_ADDRESS


def check_exposure(settings: Settings) -> None:
    """Refuse to let other machines read the table by accident."""
    tokens, is_public = settings["token"], settings["public"]
    for token in tokens:
        mask_secret(token)
    # A name for the server means that a proxy exposes it.
    names = [_address(settings)[0], *(host_of(each) or each for each in settings["allow-host"])]
    if tokens and is_public:
        raise UsageError("--token and --public cannot be used together", remedy="keep one of them")
    exposed = [name for name in names if not _is_loopback(name)]
    if exposed and not (tokens or is_public):
        raise UsageError(
            f"other machines could read the table at {exposed[0]}",
            remedy="add --token TEXT, or --public if that is intended",
        )
    # Spaces around a token are ignored.
    lengths = [len(token.strip()) for token in tokens]
    if 0 in lengths:
        raise UsageError("a token is blank", remedy=_MAKE_TOKEN)
    if exposed and any(length < _SHORTEST_EXPOSED_TOKEN for length in lengths):
        cause = f"a token needs {_SHORTEST_EXPOSED_TOKEN} characters to guard {exposed[0]}"
        raise UsageError(cause, remedy=_MAKE_TOKEN)


def _is_loopback(host: str) -> bool:
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def is_wildcard(host: str) -> bool:
    try:
        return ip_address(host).is_unspecified
    except ValueError:
        return False


def listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server((host, port), family=family, backlog=1024)
    except (OSError, TypeError) as error:  # the second is for a host that cannot be encoded
        reason = str(getattr(error, "strerror", error)).partition(" (")[0]
        cause = f"cannot listen on {host}:{port}: {reason}"
        raise Error(cause, remedy="give --listen another port or host") from None


def _serves_alerts(settings: Settings) -> bool:
    """The options are missing if the plugin `watch` is turned off."""
    if not (settings.get("watchlist") or settings.get("alerts")):
        return False
    if settings["public"]:
        logger.warning("--public leaves out the alerts and the inventory; they need --token")
    return not settings["public"]


def _watchlist(settings: Settings, has_follower: bool) -> Path | None:
    if not settings["watchlist"]:
        return None
    path = Path(os.path.expanduser(settings["watchlist"]))
    # A mistyped flag fails at once. A list that the config file names must not stop the searches.
    # A follower checks its own, and its server has to restart even while the list is bad.
    if settings.is_explicit("watchlist") and not has_follower:
        read_watchlist(path)
    return path.absolute()


async def _serve(
    context: Context,
    policy: Policy,
    listener: socket.socket,
    url: str,
    follower: FollowerLink | None,
) -> None:
    async with open_job(context) as job, aclosing(Pool(context)) as pool:
        job.main.require_table("serve")
        site, stop_request = Site(job, Feed(job), pool, follower=follower), trio.Event()
        if _serves_alerts(context.settings):
            watchlist = await trio.to_thread.run_sync(_watchlist, context.settings, bool(follower))
            site.watch = Watch(await alerts_path(job), watchlist, site.feed, pool)

        async def stop_on_request(scope: trio.CancelScope) -> None:
            await stop_request.wait()
            await site.feed.dismiss_clients()
            scope.cancel()

        async def work() -> None:
            async with trio.open_nursery() as nursery:
                nursery.start_soon(stop_on_request, nursery.cancel_scope)
                await nursery.start(site.feed.run)
                nursery.start_soon(pool.warm_up)
                nursery.start_soon(pool.retire_idle_workers)
                app = create_app(site, policy)
                nursery.start_soon(partial(serve_connections, listener, app))
                logger.info("Serving %s at %s", job.main.url, url)
                if site.watch:
                    logger.info(
                        "The alerts are at %salerts, and the names at %sinventory", url, url
                    )
                if follower:
                    await follower.ask("ready")

        await stoppable(work, stop_request.set)
