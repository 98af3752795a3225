"""Keeping passwords and tokens out of messages."""

import os
import re
import sys
import threading
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from urllib.parse import unquote

from ctingest._base.errors import Error
from ctingest._base.text import printable

_PASSWORD = re.compile(r"(://[^/:\s]*:)[^/\s]*(?=@)|(password=)[^&\s]*", re.IGNORECASE)
_TOKEN = re.compile(r"((?:secret|token)=)[^&\s]*", re.IGNORECASE)
_SECRET_VARIABLES = ("AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN", "PGPASSWORD")
_passwords: set[str] = set()
_display_names: dict[str, str] = {}
_SHORTEST_TOKEN = 8


def without_password(url: str) -> str:
    return _PASSWORD.sub(lambda found: f"{found[1] or found[2]}***", url)


def remember_password(url: str) -> None:
    """Have `redact` mask the URL's password anywhere, since libraries quote it in their errors."""
    for found in re.finditer(r"://[^/:]*:(.*)@|password=([^&]*)", url, re.IGNORECASE):
        password = found[1] or found[2] or ""
        # Masking a password that equals the user name or the scheme would reveal it.
        rest = url.replace(f":{password}@", "").replace(f"={password}", "")
        _passwords.update(p for p in (password, unquote(password)) if len(p) > 3 and p not in rest)


def mask_secret(secret: str) -> None:
    """Have `redact`, and so every message of this command, mask a secret of over 3 characters."""
    if len(secret) > 3:
        _passwords.add(secret)


def remember_display_name(url: str, name: str) -> None:
    """Have `redact` show the name for the URL, and mask the parts that the name omits."""
    _display_names[url] = name
    parts = re.split(r"[/?&=:@#]", url)
    _passwords.update(part for part in parts if len(part) >= _SHORTEST_TOKEN and part not in name)


def mask_tracebacks() -> None:
    """For a process of our own: mask secrets in the traceback of a bug too."""
    sys.excepthook = _print_traceback
    threading.excepthook = lambda failure: _print_traceback(None, failure.exc_value, None)


def _print_traceback(kind: object, error: BaseException | None, frames: object) -> None:
    if not isinstance(error, SystemExit):
        lines = "".join(traceback.format_exception(error)).splitlines()
        print(*map(redact, lines), sep="\n", file=sys.stderr)


def forget_passwords() -> None:
    if sys.excepthook is _print_traceback:  # it runs after the command has ended
        return
    _passwords.clear()
    _display_names.clear()


def redact(message: str) -> str:
    """The message with secrets masked and control characters escaped. Do not use it on data."""
    return printable(_masked(message))


def _masked(text: str) -> str:
    for url, name in list(_display_names.items()):
        if url not in name:
            text = text.replace(url, name)
    variables = (os.environ.get(name, "") for name in _SECRET_VARIABLES)
    for secret in (*_passwords, *(value for value in variables if len(value) >= 8)):
        text = text.replace(secret, "***")
    return _TOKEN.sub(r"\1***", without_password(text))


@contextmanager
def redacting_errors() -> Iterator[None]:
    """Mask the secrets in an `Error` that leaves the block, since the host may log it."""
    try:
        yield
    except Error as error:
        link: BaseException | None = error
        while isinstance(link, Error):
            link.args = tuple(redact(arg) if isinstance(arg, str) else arg for arg in link.args)
            if link.remedy:
                link.cause, link.remedy = redact(link.cause), redact(link.remedy)
            link = link.__cause__
        # Other exceptions in the chain cannot be edited.
        if _masked(chain := "".join(traceback.format_exception(error))) != chain:
            raise error from None
        raise
