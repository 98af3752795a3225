"""Where the messages of a command go. Commands on different threads do not share a destination."""

import json
import logging
import sys
import threading
import traceback
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from datetime import UTC, datetime

from ctingest._base.errors import Error
from ctingest._base.redaction import forget_passwords, redact

logger = logging.getLogger("ctingest")

_current: ContextVar["Console"] = ContextVar("console")
_attached: list["Console"] = []
_host_settings: list[tuple[int, bool]] = []
_lock = threading.RLock()


class Console(logging.Handler):
    """Writes one command's messages to standard error, once `show` has been called.

    Until then they only propagate to the logging configuration of the host program.
    """

    is_shown = as_json = False

    def show(self, level: int, *, as_json: bool = False) -> None:
        self.is_shown, self.as_json = True, as_json
        self.setLevel(level)
        _configure_logger()

    @contextmanager
    def attached(self) -> Iterator[None]:
        """Receive what is logged in this context. The logger is left as it was found."""
        with _lock:
            if not _attached:
                _host_settings[:] = [(logger.level, logger.propagate)]
            _attached.append(self)
            logger.addHandler(self)
        token = _current.set(self)
        try:
            yield
        finally:
            _current.reset(token)
            with _lock:
                logger.removeHandler(self)
                _attached.remove(self)
                _configure_logger()
                if not _attached:
                    forget_passwords()

    def emit(self, record: logging.LogRecord) -> None:
        if self.is_shown and current_console() is self:
            lines = [record.getMessage()]
            if record.exc_info and record.exc_info[1]:
                lines += "".join(traceback.format_exception(record.exc_info[1])).splitlines()
            self.write(record, lines)

    def write(self, record: logging.LogRecord, lines: list[str]) -> None:
        level, text = record.levelname.lower(), "\n".join(map(redact, lines))
        if self.as_json:
            time = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
            fields = {"time": time, "level": level, "logger": record.name, "message": text}
            text = json.dumps(fields)
        elif record.levelno >= logging.WARNING:
            text = f"{level}: {text}"
        # `sys.stderr` is looked up each time, because a progress bar replaces it.
        with suppress(OSError):
            print(text, file=sys.stderr, flush=True)


def current_console() -> Console | None:
    """A thread that a plugin starts has no context, and uses the oldest console."""
    return _current.get(None) or next(iter(_attached), None)


def first_error(errors: Iterable[Error | None]) -> Error | None:
    """The first of a command's errors, to report as its failure. The others are logged."""
    found = list(filter(None, errors))
    for error in found[1:]:
        logger.error("%s", error)
    return found[0] if found else None


def _configure_logger() -> None:
    with _lock:
        levels = [console.level for console in _attached if console.is_shown]
        level, logger.propagate = (min(levels), False) if levels else _host_settings[0]
        logger.setLevel(level)
