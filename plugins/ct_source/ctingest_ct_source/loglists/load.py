"""Getting a log list: from a file, or from a URL by way of the last good copy."""

import base64
import hashlib
import logging
import os
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from importlib.resources import files
from pathlib import Path

from ctingest import Error, UsageError, disk, read_text
from ctingest_ct_source.loglists.parse import LogListEntry, parse_list
from ctingest_ct_source.model.tree_head import signature_holds
from ctingest_ct_source.net.client import Retries
from ctingest_ct_source.net.http import FetchError, FetchErrorKind

logger = logging.getLogger("ctingest.ct")

_CHROME = "https://www.gstatic.com/ct/log_list/v3/"
_KNOWN = {
    "chrome": _CHROME + "log_list.json",
    "apple": "https://valid.apple.com/ct/log_list/current_log_list.json",
}
_FRESH_FOR = 3600

Get = Callable[[str], Awaitable[bytes]]


async def load_list(named: str | None, get: Get, *, afresh: bool = False) -> list[LogListEntry]:
    """The list that `--log-list` names, by default Chrome's."""
    url = _KNOWN.get((named or "chrome").lower(), named or "")
    if not url.lower().startswith(("http://", "https://")):
        try:
            return parse_list(read_text(Path(url.removeprefix("file://")), "log list"))
        except ValueError as error:
            raise UsageError(
                f"{url} is not a v3 log list ({error}); mend it or name another"
            ) from None
    cache = _Cache(url)
    kept, age = cache.read()
    if kept is not None and 0 <= age < _FRESH_FOR and not afresh:
        return kept
    patience = Retries(0)
    try:
        while True:
            try:
                return cache.write(await _download(url, get))
            except FetchError as failure:
                await patience.wait(failure)
    except FetchError as failure:
        cause = f"cannot get the log list {url}: {failure}"
        if kept is None:
            raise Error(f"{cause}; try later, or give --log-list a file") from None
        logger.warning("%s; going on with the copy from %.0f hours ago", cause, age / 3600)
        return kept


async def _download(url: str, get: Get) -> bytes:
    body = await get(url)
    if url.startswith(_CHROME):
        signature = await get(url.removesuffix(".json") + ".sig")
        if not signature_holds(_chrome_key(), signature, body):
            raise FetchError(
                FetchErrorKind.MALFORMED, "its signature does not hold under Chrome's key"
            )
    return body


def _chrome_key() -> bytes:
    """The key that Google publishes at https://www.gstatic.com/ct/log_list/v3/log_list_pubkey.pem."""
    pem = files(__package__).joinpath("chrome_log_list_key.pem").read_text()
    return base64.b64decode(pem.split("-----")[2])


class _Cache:
    """Only a list that was checked gets in. Trouble with the folder costs the cache and no more."""

    def __init__(self, url: str) -> None:
        name = hashlib.sha256(url.encode(errors="replace")).hexdigest()[:16]
        self._path = disk.cache_folder() / f"log-list-{name}.json"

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
            self._path.parent.mkdir(parents=True, exist_ok=True)
            draft = self._path.with_suffix(f".{os.getpid()}.tmp")
            draft.write_bytes(body)
            draft.replace(self._path)
        return listed
