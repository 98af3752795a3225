"""Getting a log list: from a file, or from a URL, with a cache."""

import base64
import logging
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from importlib.resources import files
from pathlib import Path

from ctingest import Error, UsageError, disk, read_text
from ctingest_ct_source.loglists.parse import LogListEntry, parse_list
from ctingest_ct_source.model.tree_head import signature_is_valid
from ctingest_ct_source.net.client import retry
from ctingest_ct_source.net.http import FetchError, FetchErrorKind

logger = logging.getLogger("ctingest.ct")

_CHROME = "https://www.gstatic.com/ct/log_list/v3/"
_KNOWN = {
    "chrome": _CHROME + "log_list.json",
    "apple": "https://valid.apple.com/ct/log_list/current_log_list.json",
}
_FRESH_FOR = 3600

Get = Callable[[str], Awaitable[bytes]]


async def load_list(named: str | None, get: Get, *, refresh: bool = False) -> list[LogListEntry]:
    """The list that `--log-list` names, by default Chrome's."""
    if not (url := _url_of(named)):
        return list_at_hand(named)
    cache = _Cache(url)
    cached, age = cache.read()
    if cached is not None and 0 <= age < _FRESH_FOR and not refresh:
        return cached

    async def download() -> list[LogListEntry]:
        return cache.write(await _download(url, get))

    try:
        return await retry(download, 0)
    except FetchError as error:
        cause = f"cannot get the log list {url}: {error}"
        if cached is None:
            remedy = f"{error.remedy or 'try later'}, or give --log-list a file"
            raise Error(cause, remedy=remedy) from None
        logger.warning("%s; using the cached copy from %.0f hours ago", cause, age / 3600)
        return cached


def list_at_hand(named: str | None) -> list[LogListEntry]:
    """The same with no request: from its file, or from a cached copy of any age, or else empty."""
    if url := _url_of(named):
        return _Cache(url).read()[0] or []
    try:
        return parse_list(read_text(Path((named or "").removeprefix("file://")), "log list"))
    except ValueError as error:
        raise UsageError(
            f"{named} is not a v3 log list ({error})", remedy="correct it, or name another"
        ) from None


def _url_of(named: str | None) -> str | None:
    """None if the list is a file."""
    url = _KNOWN.get((named or "chrome").lower(), named or "")
    return url if url.lower().startswith(("http://", "https://")) else None


async def _download(url: str, get: Get) -> bytes:
    body = await get(url)
    if url.startswith(_CHROME):
        signature = await get(url.removesuffix(".json") + ".sig")
        if not signature_is_valid(_chrome_key(), signature, body):
            raise FetchError(FetchErrorKind.MALFORMED, "its signature does not match Chrome's key")
    return body


def _chrome_key() -> bytes:
    """The key that Google publishes at https://www.gstatic.com/ct/log_list/v3/log_list_pubkey.pem."""
    pem = files(__package__).joinpath("chrome_log_list_key.pem").read_text()
    return base64.b64decode(pem.split("-----")[2])


class _Cache:
    """Holds the last valid list. If its folder is unusable, the list is simply not cached."""

    def __init__(self, url: str) -> None:
        self._path = disk.cache_folder() / f"log-list-{disk.short_hash(url)}.json"

    def read(self) -> tuple[list[LogListEntry] | None, float]:
        try:
            return parse_list(self._path.read_bytes()), time.time() - self._path.stat().st_mtime
        except (OSError, ValueError):
            return None, 0

    def write(self, body: bytes) -> list[LogListEntry]:
        try:
            listed = parse_list(body)
        except ValueError as error:
            raise FetchError(
                FetchErrorKind.MALFORMED, f"the reply is not a v3 log list ({error})"
            ) from None
        with suppress(OSError):
            disk.publish(self._path, body)
        return listed
