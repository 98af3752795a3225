"""Which logs a follower reads, and from what time. Both outlast a restart."""

import time
from collections.abc import Collection
from contextlib import suppress

from ctingest._base.errors import Error, UsageError
from ctingest._ingest.follow.state import FollowerState
from ctingest._ingest.job import Job
from ctingest._ingest.plan.departures import Departures, includes


class LogSelection:
    def __init__(self, job: Job, state: FollowerState) -> None:
        self._job, self._state = job, state
        self._started_at = time.time()
        self.history = Departures(job)
        self.selected: set[str] = set()

    async def choose(self, held: Collection[str]) -> None:
        """With no `--log` or `--logs`, every log that the sink knows, unless it has ended."""
        named = set(await self._job.logs.select(self._job.context.settings["log"]))
        known = {*held, *self.history.followed, *self._state.resume_at}
        if not (logs := named or known - self.history.ends.keys()):
            raise UsageError("there is no log to follow", remedy="name one with --log URL")
        self.selected = logs

    async def record(self) -> None:
        """Record the logs that are new, so that each is read even if it leaves before a restart."""
        history, choices = self.history, self.history.choices
        if listed := history.listed_among(self.selected):
            if self._began is None and (earlier := self._state.earlier):
                # A follower that kept no such records has left only its state file.
                since = min(earlier.last_success.values(), default=self._started_at)
                history.add(choices, since, history.listed_among(earlier.current_index))
            new = listed - history.listed_before(by_follower=True) if self._began else listed
            history.add(choices, self._began or self._started_at, new)
        unrecorded = (log for log in self.selected if self.due_since(log) is None)
        history.add((), time.time(), set(unrecorded) - history.starts.keys())
        await history.forget_ends(self.selected)
        # The disk may be full until --keep has run. No log's start is recorded before this is.
        with suppress(Error):
            await history.save()

    def due_since(self, log: str) -> float | None:
        """The time from which a log's entries are due."""
        times = (each.since for each in self.history.records if log in each.logs)
        return min(filter(None, times), default=None)

    def is_new(self, log: str) -> bool:
        """Whether nothing of the log was due before this follower started."""
        return (self.due_since(log) or self._started_at) >= self._started_at

    @property
    def _began(self) -> float | None:
        """When a follower first ran that would have selected any log that this one does."""
        choices = self.history.choices
        times = (each.since for each in self.history.records if includes(each.choices, choices))
        return min(filter(None, times), default=None)
