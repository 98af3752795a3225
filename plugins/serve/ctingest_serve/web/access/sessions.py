"""The browsers that have signed in. Each has an empty file, so that a restart changes nothing.

A file's name is a hash of the cookie and its token. It reveals neither, and is of no use once the
token is removed. Losing the folder only signs everyone out.
"""

import hmac
import logging
import secrets
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from ctingest import Error, disk

logger = logging.getLogger("ctingest.serve")

FORMAT = "1"
LIFETIME = 30 * 86_400


class Sessions:
    def __init__(self, tokens: Sequence[bytes]) -> None:
        self._tokens, self._folder = tokens, disk.cache_folder() / "sessions" / FORMAT
        self._unsaved: dict[Path, float] = {}
        """When each session began whose file could not be written."""

    def begin(self, token: bytes) -> str:
        """Returns the cookie."""
        path = self._path(token, cookie := secrets.token_urlsafe(32))
        try:
            disk.make_folder(self._folder)
            path.touch(0o600)
        except OSError as error:
            if not self._unsaved:
                text = "a restart will sign everyone out, as %s cannot be written: %s; %s"
                logger.warning(text, self._folder, error.strerror, disk.remedy_for(error))
            self._unsaved[path] = time.time()
        return cookie

    def has(self, cookie: str) -> bool:
        return any(self._is_current(self._path(token, cookie)) for token in self._tokens)

    def end(self, cookie: str) -> None:
        for path in (self._path(token, cookie) for token in self._tokens):
            if not self._unsaved.pop(path, None) and self._is_current(path):
                try:
                    path.unlink(missing_ok=True)
                    disk.fsync(self._folder)
                except OSError as error:
                    cause = f"the server cannot record that you signed out: {error.strerror}"
                    raise Error(cause, remedy="ask whoever runs it to replace your token") from None

    def delete_expired(self) -> None:
        with suppress(OSError):  # They are refused all the same.
            for path in self._folder.iterdir():
                if not self._is_current(path):
                    path.unlink(missing_ok=True)

    def _is_current(self, path: Path) -> bool:
        with suppress(OSError):
            return time.time() - (self._unsaved.get(path) or path.stat().st_mtime) < LIFETIME
        return False

    def _path(self, token: bytes, cookie: str) -> Path:
        return self._folder / hmac.digest(token, cookie.encode(errors="replace"), "sha256").hex()
