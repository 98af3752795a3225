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
# The logger's own level and `propagate`, for as long as a shown console overrides them.
_host_settings: list[tuple[int, bool]] = []
_lock = threading.RLock()


class Console(logging.Handler):
    """Writes one command's messages to standard error, once `show` has been called.

    Until then they only propagate to the logging configuration of the host program.
    """

    is_shown = as_json = False
    threshold = logging.INFO

    def show(self, level: int, *, as_json: bool = False) -> None:
        self.is_shown, self.threshold, self.as_json = True, level, as_json
        _configure_logger()

    @contextmanager
    def attached(self) -> Iterator[None]:
        """Receive what is logged in this context. The logger is left as it was found."""
        with _lock:
            _attached.append(self)
            # First, so that secrets are masked before any other handler sees a record.
            logger.handlers = [self, *logger.handlers]
        token = _current.set(self)
        try:
            yield
        finally:
            _current.reset(token)
            with _lock:
                logger.handlers = [each for each in logger.handlers if each is not self]
                _attached.remove(self)
                _configure_logger()
                if not _attached:
                    forget_passwords()

    def handle(self, record: logging.LogRecord) -> bool:
        if current_console() is not self:
            return False
        lines = [record.getMessage()]
        if record.exc_info and record.exc_info[1]:
            lines += "".join(traceback.format_exception(record.exc_info[1])).splitlines()
        record.msg, record.args, record.exc_info = "\n".join(map(redact, lines)), (), None
        if not self.is_shown:
            _forward_to_host(record)
        elif record.levelno >= self.threshold:
            super().handle(record)
        return True

    def emit(self, record: logging.LogRecord) -> None:
        level, text = record.levelname.lower(), record.getMessage()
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
        levels = [console.threshold for console in _attached if console.is_shown]
        if levels:
            _host_settings[:] = _host_settings or [(logger.level, logger.propagate)]
            logger.propagate = False
            host_level = _host_settings[0][0] or logging.root.level
            # At least 1, because level 0 would mean "use the parent's level".
            logger.setLevel(max(min(*levels, host_level), 1))
        elif _host_settings:
            level, logger.propagate = _host_settings.pop()
            logger.setLevel(level)


def _forward_to_host(record: logging.LogRecord) -> None:
    """Propagate a record by hand, while another command's console has turned that off."""
    for level, propagates in _host_settings[:]:
        is_wanted = propagates and record.levelno >= (level or logging.root.level)
        if is_wanted and logging.root.handlers:
            logging.root.callHandlers(record)
