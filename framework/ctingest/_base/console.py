"""Standard error: messages and progress."""

import json
import logging
import os
import re
import sys
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import UTC, datetime, timedelta
from urllib.parse import unquote

logger = logging.getLogger("ctingest")

_PASSWORD = re.compile(r"(://[^/:\s]*:)[^/\s]*(?=@)|(password=)[^&\s]*", re.IGNORECASE)
_TOKEN = re.compile(r"((?:secret|token)=)[^&\s]*", re.IGNORECASE)
_SECRET_VARIABLES = ("AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN", "PGPASSWORD")
_passwords: set[str] = set()


def without_password(url: str) -> str:
    return _PASSWORD.sub(lambda found: f"{found[1] or found[2]}***", url)


def hide_password_of(url: str) -> None:
    """A driver's message may repeat a password outside its URL, or one that breaks the syntax."""
    for found in re.finditer(r"://[^/:]*:(.*)@|password=([^&]*)", url, re.IGNORECASE):
        password = found[1] or found[2] or ""
        # To hide one that is also the user's name, or the scheme, would only give it away.
        rest = url.replace(f":{password}@", "").replace(f"={password}", "")
        _passwords.update(p for p in (password, unquote(password)) if len(p) > 3 and p not in rest)


def printable(text: str) -> str:
    """Text as one line that cannot drive a terminal."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def redact(message: str) -> str:
    """`printable`, and with no secret in it. For messages, and not for data."""
    variables = (os.environ.get(name, "") for name in _SECRET_VARIABLES)
    for secret in (*_passwords, *(value for value in variables if len(value) >= 8)):
        message = message.replace(secret, "***")
    return printable(_TOKEN.sub(r"\1***", without_password(message)))


def counted(number: int, one: str = "entry", many: str = "") -> str:
    """A number with its noun: `1 entry`, `2,000 entries`, `3 gaps`."""
    return f"{number:,} {one if number == 1 else many or re.sub('y$', 'ie', one) + 's'}"


def columns(rows: Sequence[Sequence[str]]) -> Iterator[str]:
    """Lines in which the cells of the rows are aligned."""
    widths = [max(map(len, cells)) for cells in zip(*rows, strict=True)]
    for row in rows:
        yield "  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip()


class _Handler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        level, line = record.levelname.lower(), redact(record.getMessage())
        if self.name == "json":
            moment = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
            line = json.dumps(
                {"time": moment, "level": level, "logger": record.name, "message": line}
            )
        elif record.levelno >= logging.WARNING:
            line = f"{level}: {line}"
        # Looked up each time, because a progress bar swaps the stream while it is shown.
        with suppress(OSError):
            print(line, file=sys.stderr, flush=True)


@contextmanager
def messages() -> Iterator[None]:
    """Show what the core and plugins log under `ctingest`, for the length of one command."""
    before = logger.handlers, logger.level, logger.propagate
    logger.handlers, logger.propagate = [_Handler()], False
    logger.setLevel(logging.INFO)
    try:
        yield
    finally:
        logger.handlers, level, logger.propagate = before
        logger.setLevel(level)
        _passwords.clear()


class Progress:
    """While entered, a bar on a terminal and a line now and then elsewhere.

    Set `total` once it is known, and add to `done`. Work that ends quickly shows nothing.
    """

    def __init__(self, doing: str, total: int | None = None) -> None:
        self.doing, self.total, self.done = doing, total, 0
        self._began = time.monotonic()
        self._ended = threading.Event()
        self._thread = threading.Thread(target=self._show, daemon=True)

    def __enter__(self) -> "Progress":
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._ended.set()
        self._thread.join()

    def _show(self) -> None:
        if not logger.isEnabledFor(logging.INFO):
            return
        if not sys.stderr.isatty() or any(handler.name == "json" for handler in logger.handlers):
            pause = 15.0 if self.total is None else 2.0
            while not self._ended.wait(pause):
                logger.info("%s: %s", self.doing, self._figures())
                pause = min(pause * 2, 60)
        elif not self._ended.wait(0.5):
            self._draw()

    def _draw(self) -> None:
        from rich import console, progress

        figures = progress.TextColumn("{task.fields[figures]}", markup=False)
        with progress.Progress(
            progress.TextColumn(self.doing, markup=False),
            progress.BarColumn(bar_width=None),
            figures,
            console=console.Console(stderr=True, soft_wrap=True),
            transient=True,
            redirect_stdout=False,
            auto_refresh=False,
        ) as bar:
            task = bar.add_task("", total=None, figures="")
            while not self._ended.is_set():
                bar.update(task, total=self.total, completed=self.done, figures=self._figures())
                bar.refresh()
                self._ended.wait(0.2)

    def _figures(self) -> str:
        elapsed = time.monotonic() - self._began
        if not self.total:
            return f"{elapsed:.0f} s so far"
        figures = f"{self.done:,} of {self.total:,}"
        if self.done:
            rate = self.done / elapsed
            left = min((self.total - self.done) / rate, 1e10)
            figures += f", {rate:,.0f} a second, {timedelta(seconds=round(left))} left"
        return figures
