"""Deciding when a follower judges what it has found.

New entries are judged at once. Those from before an item was watched wait until all of them have
been read, and then give one summary. They come from a lookback, or from the backfill with which a
first run begins.
"""

import time
from collections.abc import Sequence

from ctingest.coverage import IndexSet, Keys, count_keys, intersect, subtract
from ctingest.jobs import LogState
from ctingest_watch.watcher import Watcher

# A lookback or a backfill that is still running gives a summary at this interval.
_LONGEST_WAIT = 3600.0


class JudgingSchedule:
    """Has the judge take the findings that are due. Its code is blocking."""

    def __init__(self, watcher: Watcher, patience: float) -> None:
        """`patience` is the seconds for which a log may hold anything up by not answering."""
        self._watcher, self._findings = watcher, watcher.judge.findings
        self._patience, self._began = patience, time.monotonic()
        self._is_first_run = not watcher.progress.checked()
        self._backfills, self._known_logs = self._findings.backfills(), set[str]()
        self._owes_summary = False
        self._rows_caught_up, self._advanced_at = 0, self._began
        self.has_caught_up = False
        """Whether the entries from before this start have been checked, or that has stalled."""

    def run(self, logs: Sequence[LogState], stored: Keys, checked: Keys) -> None:
        judge, progress = self._watcher.judge, self._watcher.progress
        unchecked = subtract(stored, checked)
        self._follow_backfills(logs, unchecked)
        has_lookback = self._watcher.has_table and progress.has_lookbacks()
        is_reading = has_lookback or self._is_backfilling(logs)
        since = self._findings.waiting_since(is_earlier=True)
        if since is not None and (not is_reading or abs(time.time() - since) > _LONGEST_WAIT):
            self._owes_summary = True
        if self._owes_summary:  # it stays so if this fails after the last finding was taken
            judge.judge_earlier(is_provisional=is_reading)
            self._owes_summary = False
        judge.judge_new(is_provisional=is_reading)
        is_up_to_date = bool(logs) and all(_is_done(s, s.first_size, unchecked) for s in logs)
        is_settled = is_up_to_date or self._has_stalled(logs, checked)
        self.has_caught_up = is_settled and not has_lookback

    def _has_just_started(self) -> bool:
        return time.monotonic() - self._began <= self._patience

    def _has_stalled(self, logs: Sequence[LogState], checked: Keys) -> bool:
        """Whether no entry from before this start has been checked for too long."""
        backlog = {log.url: IndexSet.spanning(0, log.first_size) for log in logs}
        if (rows := count_keys(intersect(checked, backlog))) > self._rows_caught_up:
            self._rows_caught_up, self._advanced_at = rows, time.monotonic()
        return time.monotonic() - self._advanced_at > self._patience

    def _follow_backfills(self, logs: Sequence[LogState], unchecked: Keys) -> None:
        answered = {log.url: log for log in logs if log.answered_at}
        new = answered.keys() - self._known_logs if self._is_first_run else set()
        # A log that is listed later has no history from before the watch list.
        is_at_start = self._has_just_started()
        begun = {url: answered[url].first_size for url in new if is_at_start}
        if backfills := begun | self._backfills:
            ended = [
                url
                for url, size in backfills.items()
                if (
                    _is_done(answered[url], size, unchecked) if url in answered else not is_at_start
                )
            ]
            self._findings.update_backfills(begun, ended)
            self._backfills = {url: size for url, size in backfills.items() if url not in ended}
        self._known_logs |= new

    def _is_backfilling(self, logs: Sequence[LogState]) -> bool:
        is_at_start = self._is_first_run and self._has_just_started()
        has_unasked = is_at_start and any(not (log.answered_at or log.error) for log in logs)
        failing = {log.url for log in logs if time.time() - log.answered_at > self._patience}
        return has_unasked or bool(self._backfills.keys() - (set() if is_at_start else failing))


def _is_done(log: LogState, size: int, unchecked: Keys) -> bool:
    """Whether a log's entries below that index have been checked, or it has stopped."""
    left = unchecked.get(log.url)
    is_checked = log.complete_to >= size and not (left and left.bounds[0] < size)
    return log.is_stopped or (bool(log.answered_at) and is_checked)
