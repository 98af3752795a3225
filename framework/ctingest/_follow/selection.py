"""Which logs a follower reads, and from what time. Both outlast a restart."""

import time
from collections.abc import Collection, Mapping
from contextlib import suppress

from trio import to_thread

from ctingest._base.errors import UsageError
from ctingest._follow.state import FollowerState
from ctingest._notes.following import End, Selected, forget_ends, read_ends
from ctingest.coverage import IndexSet
from ctingest.jobs import Job


class Selection:
    def __init__(self, job: Job, state: FollowerState) -> None:
        self._job, self._state = job, state
        self._choices = frozenset(text.casefold() for text in job.choices)
        self._started_at = time.time()
        self._records: list[Selected] = []
        self._ends: dict[str, End] = {}
        self.selected: set[str] = set()

    def load(self) -> None:
        self._records = list(Selected.read(self._job.notes).values())
        self._ends = read_ends(self._job.notes)
        for text in self._job.context.settings["give-up"]:
            log = self._job.log_url(text)
            self._ends[log] = End(log, 0, is_given_up=True)

    async def choose(self, held: Collection[str]) -> None:
        """With no `--log` or `--logs`, every log that the sink knows, unless it has ended."""
        named = set(await self._job.logs.select(self._job.context.settings["log"]))
        known = {*held, *self._state.starts, *self._state.resume_at}
        if not (logs := named or known - self._ends.keys()):
            raise UsageError("there is no log to follow", remedy="name one with --log URL")
        self.selected = logs

    async def give_up(self, held: Collection[str]) -> None:
        """Apply `--give-up`."""
        known = {*held, *self._state.starts, *self._listed_before}
        for log in map(self._job.log_url, self._job.context.settings["give-up"]):
            if log in self.selected:
                raise UsageError(f"{log} is still selected", remedy="leave it out of --give-up")
            if log not in known:
                raise UsageError(f"{log} was never followed", remedy="check --give-up")
            await to_thread.run_sync(self._ends[log].write, self._job.notes)

    async def record(self) -> None:
        """Record the logs that are new, so that each is read even if it leaves before a restart."""
        listed = self.selected - self._named if self._choices else set()
        if not self._records_of_same_choices and (earlier := self._state.earlier) and listed:
            # A follower that kept no such records has left only its state file.
            since = min(earlier.last_success.values(), default=self._started_at)
            await self._add(self._choices, since, earlier.current_index.keys() - self._named)
        began = min((each.since for each in self._records_of_same_choices), default=None)
        await self._add(self._choices, began or self._started_at, listed - self._listed_before)
        recorded = {log for each in self._records for log in each.logs}
        await self._add((), time.time(), self.selected - recorded - self._state.starts.keys())
        if returned := self.selected & self._ends.keys():
            await to_thread.run_sync(forget_ends, self._job.notes, returned)
            self._ends = {log: end for log, end in self._ends.items() if log not in returned}

    def leaving(self, held: Mapping[str, IndexSet]) -> set[str]:
        """The logs that are no longer selected, and have yet to be read to their end."""

        def is_finished(log: str) -> bool:
            floor, start = self._job.sinks[-1].policy.floor_of(log), self._state.starts.get(log)
            end, stored = self._ends.get(log), held.get(log, IndexSet.empty())
            return end is not None and end.is_reached(stored, floor, start)

        return {log for log in self._listed_before - self.selected if not is_finished(log)}

    def due_since(self, log: str) -> float | None:
        """The time from which a log's entries are due."""
        return min((each.since for each in self._records if log in each.logs), default=None)

    def is_new(self, log: str) -> bool:
        """Whether nothing of the log was due before this follower started."""
        return (self.due_since(log) or self._started_at) >= self._started_at

    async def record_end(self, log: str, size: int) -> None:
        if (end := End(log, size)) != self._ends.get(log):
            await to_thread.run_sync(end.write, self._job.notes)
            self._ends[log] = end

    async def _add(self, choices: Collection[str], since: float, logs: Collection[str]) -> None:
        if logs:
            record = Selected(sorted(choices), since, sorted(logs))
            await to_thread.run_sync(record.write, self._job.notes)
            self._records.append(record)

    @property
    def _named(self) -> set[str]:
        logs = set()
        for text in self._job.context.settings["log"]:
            with suppress(UsageError):  # the path of an archive
                logs.add(self._job.log_url(text))
        return logs

    @property
    def _records_of_same_choices(self) -> list[Selected]:
        """Those of followers that would have selected any log that this one does."""
        return [each for each in self._records if self._choices <= set(each.choices)]

    @property
    def _listed_before(self) -> set[str]:
        """The logs that this follower's choices, or some of them, have ever selected."""
        ours = (each for each in self._records if each.choices)
        return {log for each in ours if self._choices >= set(each.choices) for log in each.logs}
