"""Deciding when a log's trouble, and its recovery, deserve an alert."""

import math
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from ctingest import redact
from ctingest.jobs import LogState
from ctingest_watch.messages.alert import Alert, notice, quoted

_LONGEST_REASON = 400
_EVERY_LOG = ""


@dataclass
class _Pace:
    """Whether checking keeps up with a log. Each target is its size when the last was met."""

    target: int
    set_at: float
    is_keeping_up: bool = False


@dataclass
class TroubleMonitor:
    after: float
    """The seconds for which a log may fail."""
    usual_delay: float
    """The seconds that an entry takes to be checked when all is well."""
    troubled: set[str]
    """The logs whose trouble has been reported, and whose recovery has not."""
    _paces: dict[str, _Pace] = field(default_factory=dict)
    _began: float = field(default_factory=time.time)
    _problem_since: float = math.inf

    def changes(self, logs: Iterable[LogState], problem: str | None = None) -> Iterator[Alert]:
        """Each counts as reported once the next is asked for. `problem` is the watcher's own."""
        yield from self._own_changes(problem)
        for log in logs:
            trouble, is_well = self._judge(log, time.time())
            if trouble and log.url not in self.troubled:
                text = f"Certificates in {log.url} may go unreported, as of {_now()}: {trouble}"
                yield notice("log_trouble", text, log.url)
                self.troubled.add(log.url)
            elif is_well and log.url in self.troubled:
                yield notice(
                    "log_recovered", f"{log.url} is checked again, as of {_now()}", log.url
                )
                self.troubled.remove(log.url)

    def _own_changes(self, problem: str | None) -> Iterator[Alert]:
        now = time.time()
        self._problem_since = min(self._problem_since, now) if problem else math.inf
        is_reported = _EVERY_LOG in self.troubled
        if problem and not is_reported and now - self._problem_since >= self.after:
            reason = quoted(redact(problem), _LONGEST_REASON)
            text = f"Certificates in any log may go unreported, as of {_now()}: {reason}"
            yield notice("log_trouble", text, _EVERY_LOG)
            self.troubled.add(_EVERY_LOG)
        elif is_reported and not problem:
            yield notice("log_recovered", f"The watcher works again, as of {_now()}", _EVERY_LOG)
            self.troubled.remove(_EVERY_LOG)

    def _judge(self, log: LogState, now: float) -> tuple[str | None, bool]:
        """Any trouble, and whether the log is certainly well. After a start, it may be neither."""
        reason = quoted(log.error or "no reply", _LONGEST_REASON)
        if log.is_stopped:
            return f"it is no longer followed ({reason})", False
        if log.is_stale:
            return "its newest head is older than its merge delay allows", False
        if now - max(log.answered_at, self._began) > self.after + self.usual_delay:
            return f"it does not answer ({reason})", False
        if not log.answered_at:
            return None, False
        pace = self._paces.setdefault(log.url, _Pace(log.size, now))
        is_late = now - pace.set_at > self.after + self.usual_delay
        if log.complete_to >= pace.target:
            is_keeping_up = not is_late or log.complete_to >= log.size
            self._paces[log.url] = pace = _Pace(log.size, now, is_keeping_up)
        elif is_late:
            pace.is_keeping_up = False
            text = f"checking is far behind, at entry {log.complete_to:,} of {log.size:,}"
            return f"{text} ({reason})" if log.error else text, False
        return None, pace.is_keeping_up and not log.error


def _now() -> str:
    """A notice may wait for long in an outbox."""
    return time.strftime("%Y-%m-%d %H:%M UTC", time.gmtime())
