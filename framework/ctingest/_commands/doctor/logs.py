"""Asking each selected log for its size and its growth."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import trio

from ctingest._base.errors import Error, FatalError
from ctingest._base.progress import Progress
from ctingest._base.text import counted
from ctingest._contracts.consumer import Check
from ctingest._contracts.source import Growth
from ctingest._ingest.follow.tail import STALE_HEAD, Position
from ctingest._ingest.job import Job
from ctingest.results import LogEstimate

_TIMEOUT = 30.0
_LAST_ATTEMPT = 5.0


@dataclass
class AskedLog:
    position: Position
    is_leaving: bool = False
    """Whether it has left the list, and has yet to be read to its end."""
    has_answered: bool = False
    is_closed: bool = False
    growth: Growth | None = None
    error: Error | None = None

    @property
    def url(self) -> str:
        return self.position.url

    def result(self) -> LogEstimate:
        position, has_started = self.position, self.position.first is not None
        return LogEstimate(
            source_url=self.url,
            tree_size=position.size if self.has_answered else None,
            entries_per_day=round(self.growth.entries_per_day) if self.growth else None,
            stored=len(position.loaded),
            missing=len(position.gaps) + len(position.older_gaps),
            lag=position.lag if self.has_answered and has_started else None,
            error=str(self.error) if self.error else None,
        )


async def ask_logs(job: Job, logs: Sequence[AskedLog]) -> None:
    async def ask(log: AskedLog) -> None:
        await _ask(job, log)
        progress.done += 1

    with Progress("Asking the logs", len(logs)) as progress:
        async with trio.open_nursery() as nursery:
            for log in logs:
                nursery.start_soon(ask, log)


async def _ask(job: Job, log: AskedLog) -> None:
    settings, position = job.context.settings, log.position
    limit = settings["retry-for"] + _LAST_ATTEMPT if "retry-for" in settings.given else _TIMEOUT
    try:
        with trio.fail_after(limit):
            position.size = await job.logs.size(log.url)
        position.last_success, position.head_time = time.time(), job.logs.head_time(log.url)
        log.has_answered = True
        with trio.fail_after(limit):
            log.growth = await job.logs.growth(log.url)
    except trio.TooSlowError:
        cause = f"{log.url} has not answered within {limit:.0f} seconds"
        log.error = Error(cause, remedy="check the URL and the network, or try again later")
    except Error as error:
        log.error = error
    # A fatal error is a finding against the log, and no outage.
    if log.error and not (log.has_answered or isinstance(log.error, FatalError)):
        log.is_closed = await job.closed_size(log.url, position.loaded) is not None
        log.error = None if log.is_closed else log.error


def log_checks(logs: Sequence[AskedLog]) -> Iterator[Check]:
    """One for the logs that work, and one for each that does not."""
    failures = [check for log in logs if (check := _failure_of(log))]
    closed = sum(log.is_closed for log in logs)
    if working := len(logs) - len(failures) - closed:
        detail = f"{working:,} of {counted(len(logs), 'log')} answered"
        yield Check("logs", True, detail + (f", and {closed:,} closed" if closed else ""))
    yield from failures


def _failure_of(log: AskedLog) -> Check | None:
    if log.error and log.is_leaving:
        detail = f"{log.error.cause}; it has left the list with its last entries unread"
        remedy = f"if it is gone for good, pass `follow --give-up {log.url}` once"
        return Check("log", False, detail, remedy)
    if log.error:
        return Check.failed("log", log.error)
    if log.position.has_stale_head:
        remedy = "check this machine's clock, and then tell the log's operator"
        return Check("log", False, f"{log.url}: {STALE_HEAD}", remedy)
    return None
