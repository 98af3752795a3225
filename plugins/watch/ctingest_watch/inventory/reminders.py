"""Deciding when `--warn-expiry` and `--report-every` have something to send."""

import time
from collections.abc import Collection
from dataclasses import replace
from itertools import groupby

from trio import to_thread

from ctingest.jobs import Job
from ctingest_shared.covers.answer import Covers
from ctingest_watch.inventory.names import Inventory
from ctingest_watch.inventory.taking import covers_of_watcher
from ctingest_watch.messages.alert import first_few
from ctingest_watch.messages.reminders import Period, expiry_warning, report_on
from ctingest_watch.messages.watched_name import WatchedName
from ctingest_watch.store.marks import EXPIRY_CHECKED, REPORTED, REPORTED_NUMBER, Marks
from ctingest_watch.store.sightings import Sightings
from ctingest_watch.store.triage import Triage
from ctingest_watch.watcher import Watcher

_SECONDS_BETWEEN_SAVES = 60
# A table that has not been brought up to date for this long may lack a renewal.
_STALE_AFTER = 86_400


class Reminders:
    """Each message is stored together with the record that it is no longer due."""

    def __init__(self, job: Job, watcher: Watcher) -> None:
        self._job, self._watcher, self._file = job, watcher, watcher.file
        self._marks, self._sightings = Marks(watcher.file), Sightings(watcher.file)

    async def warn_of_expiry(self, unread_logs: Collection[str]) -> None:
        """Call it only when the newest entries have been checked, since one may be a renewal."""
        now = time.time()
        if names := await to_thread.run_sync(self._unwarned, now):
            covers = await covers_of_watcher(self._job, self._file, now - _STALE_AFTER)
            covers = _with_troubles(covers, unread_logs)
            await to_thread.run_sync(self._record_warnings, names, covers, now)

    async def report(self, unread_logs: Collection[str]) -> None:
        now = time.time()
        if start := await to_thread.run_sync(self._start_of_due_report, now):
            covers = await covers_of_watcher(self._job, self._file, start)
            covers = _with_troubles(covers, unread_logs)
            await to_thread.run_sync(self._record_report, start, now, covers, unread_logs)

    def _unwarned(self, now: float) -> list[WatchedName]:
        """It includes those that have expired since the last check, as during downtime."""
        checked = self._marks.get(EXPIRY_CHECKED)
        if not self._job.context.settings["warn-expiry"]:
            if checked:
                self._marks.clear(EXPIRY_CHECKED)
            return []
        names = self._sightings.not_warned(self._due(min(checked or now, now), now))
        if not names and abs(now - (checked or 0)) > _SECONDS_BETWEEN_SAVES:
            self._marks.set(EXPIRY_CHECKED, now)
        return names

    def _due(self, valid_at: float, now: float) -> list[WatchedName]:
        inventory = Inventory(self._watcher.rules.watchlist, self._sightings.longest(valid_at))
        return inventory.names(lambda cover: cover is not None and cover.due <= now)

    def _record_warnings(self, names: list[WatchedName], covers: Covers, now: float) -> None:
        def certificate(name: WatchedName) -> tuple[object, ...]:
            assert name.cover is not None
            return name.cover.not_after, name.cover.tbs_sha256, name.cover.issuer

        groups = groupby(sorted(names, key=certificate), certificate)
        warnings = [expiry_warning(list(group), covers, now) for _, group in groups]
        with self._watcher.sending() as send:
            send(warnings)
            self._sightings.note_warned(names)
            self._marks.set(EXPIRY_CHECKED, now)

    def _start_of_due_report(self, now: float) -> float | None:
        every, start = self._job.context.settings["report-every"], self._marks.get(REPORTED)
        if not every:
            return None
        if start is None or start > now:  # it is the first run, or the clock has gone back
            with self._file.transaction():
                if start is None:
                    self._marks.set(REPORTED_NUMBER, self._watcher.alerts.last_number())
                self._marks.set(REPORTED, now)
            return None
        return start if now - start >= every else None

    def _record_report(
        self, start: float, now: float, covers: Covers, unread_logs: Collection[str]
    ) -> None:
        triage, expiring = Triage(self._file), self._due(now, now)
        with self._watcher.sending() as send:
            last = self._watcher.alerts.last_number()
            found = triage.count_after(int(self._marks.get(REPORTED_NUMBER) or 0))
            period = Period(start, now, found, triage.count_open(), expiring, unread_logs)
            send([report_on(period, covers)])
            self._marks.set(REPORTED, now)
            self._marks.set(REPORTED_NUMBER, last)


def _with_troubles(covers: Covers, unread_logs: Collection[str]) -> Covers:
    troubles = [f"there is trouble with {first_few(sorted(unread_logs))}"] if unread_logs else []
    return replace(covers, shortfalls=[*covers.shortfalls, *troubles])
