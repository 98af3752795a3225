"""A follower's estimate as it starts, and its warnings of a disk that is filling."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence

import trio

from ctingest._base.console import logger
from ctingest._base.errors import Error
from ctingest._consume.consumers import Consumers
from ctingest._contracts.consumer import Check, Metric
from ctingest._contracts.source import Growth
from ctingest._ingest.estimate.estimate import Estimate, estimate
from ctingest._ingest.estimate.forecast import DAY
from ctingest._ingest.follow.loads import loads_of
from ctingest._ingest.follow.tail import Position
from ctingest._ingest.job import Job
from ctingest.notes.following import Start

_CHECK_INTERVAL = 60.0
_SAMPLE_INTERVAL, _SAMPLE_RETRY_DELAY, _SAMPLE_TIMEOUT = 6 * 3600.0, 600.0, 30.0
_LONGEST_WAIT_FOR_HEADS = 30.0
# Logs with fewer entries than this in all cannot fill a disk soon, so a short trial is spared the
# requests.
_FEW_ENTRIES = 100_000


class DiskWatch:
    def __init__(
        self,
        job: Job,
        consumers: Consumers,
        followed: Callable[[], Sequence[Position]],
        starts: Callable[[], Mapping[str, Start]],
    ) -> None:
        self._job, self._consumers = job, consumers
        self._followed, self._starts = followed, starts
        self._growths: dict[str, Growth] = {}
        self._sample_at: dict[str, float] = {}
        self._latest: Estimate | None = None
        self._warned_at, self._days_at_warning = -math.inf, math.inf

    @property
    def problem(self) -> str | None:
        """Set while the disk is filling. It can be read on any thread."""
        disk = self._latest.disk if self._latest else None
        return _as_text(disk.check()) if disk and disk.is_filling else None

    def metrics(self) -> Iterator[Metric]:
        """Called on another thread. A value that is not known is NaN."""
        disk = self._latest.disk if self._latest else None
        free = days = math.nan
        if disk and disk.free is not None:
            free = disk.free
            days = math.inf if disk.days_until_full is None else disk.days_until_full
        yield Metric("disk_free_bytes", "Free space on the table's disk", free)
        yield Metric("disk_full_seconds", "The estimated time until it is full", days * DAY)

    async def run(self) -> None:
        """Runs until cancelled. No failure here affects the following."""
        deadline = trio.current_time() + _LONGEST_WAIT_FOR_HEADS
        while True:
            await trio.sleep(0.25)
            if self._is_time_to_begin() or trio.current_time() > deadline:
                break
        while True:
            await self._sample_logs()
            try:
                await self._update()
            except Error as error:  # the follower reports a storage that fails
                logger.debug("There is no estimate: %s", error)
            await trio.sleep(_CHECK_INTERVAL)

    def _is_time_to_begin(self) -> bool:
        logs = self._followed()
        have_answered = all(log.first is not None or log.last_error for log in logs)
        return have_answered and sum(log.size for log in logs) >= _FEW_ENTRIES

    async def _sample_logs(self) -> None:
        now = trio.current_time()
        with trio.move_on_after(_SAMPLE_TIMEOUT):
            async with trio.open_nursery() as nursery:
                for log in self._followed():
                    # Until its start is chosen, a failed request would move that start.
                    if log.first is not None and now >= self._sample_at.get(log.url, now):
                        self._sample_at[log.url] = now + _SAMPLE_RETRY_DELAY
                        nursery.start_soon(self._sample, log.url)

    async def _sample(self, url: str) -> None:
        try:
            if growth := await self._job.logs.growth(url):
                self._growths[url] = growth
            self._sample_at[url] = trio.current_time() + _SAMPLE_INTERVAL
        except Error as error:
            logger.debug("%s is left out of the estimate: %s", url, error)

    async def _update(self) -> None:
        job, logs = self._job, self._followed()
        if not (loads := loads_of(logs, self._growths, self._starts(), job.context.settings)):
            return
        held = sum(len(log.loaded) + len(log.committed) for log in logs)
        is_first = self._latest is None
        self._latest = found = await estimate(job, self._consumers, loads, held)
        if is_first:
            for sentence in found.sentences():
                logger.info("%s", sentence)
            if found.disk and found.disk.free is not None and not found.disk.is_filling:
                logger.info("On the disk, %s", found.disk.check().detail)
        if found.disk and found.disk.is_filling:
            self._warn(found.disk.days_until_full or 0)

    def _warn(self, days: float) -> None:
        """Once a day, and sooner if the time that is left has halved."""
        now = trio.current_time()
        if now - self._warned_at > DAY or days < self._days_at_warning / 2:
            self._warned_at, self._days_at_warning = now, days
            logger.warning("%s", self.problem)


def _as_text(check: Check) -> str:
    return f"the disk is filling: {check.detail}; {check.remedy}"
