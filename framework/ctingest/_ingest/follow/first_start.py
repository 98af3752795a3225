"""Where a follower starts in a log that has never been followed."""

import time
from dataclasses import dataclass, field
from datetime import UTC, datetime

from ctingest._contracts.optional import SupportsIndexAt, supports
from ctingest._ingest.follow.selection import LogSelection
from ctingest._ingest.follow.state import FollowerState
from ctingest._ingest.follow.tail import Position
from ctingest._ingest.job import Job
from ctingest._ingest.plan.start import record_cutoff, requested_start
from ctingest.notes.following import Start


@dataclass
class StartChooser:
    job: Job
    selection: LogSelection
    state: FollowerState
    begins_at_head: set[str] = field(default_factory=set)
    """The logs of which nothing was due before this follower started."""

    async def choose(self, position: Position, size: int) -> Start:
        """A log that joins the list later, or answers late, has entries that are due already."""
        url, due, resume_at = position.url, size, self.state.resume_at
        if url not in self.begins_at_head or self._has_failed(position):
            due = await self._first_index_due(url)
        first = await requested_start(self.job, url, size)
        if first is None:
            # Under --keep, the floor then moves the start to the period's edge.
            is_new_and_kept = self.job.main.policy.period and not position.loaded
            first = resume_at.get(url, 0 if is_new_and_kept else due)
        else:
            if since := self.job.context.settings["since"]:
                await record_cutoff(self.job, url, first, since.timestamp())
            first = min(first, due) if due < size else first
        if first == size:
            await record_cutoff(self.job, url, size, time.time())
        return Start(first, min(resume_at.get(url, due), size))

    def _has_failed(self, position: Position) -> bool:
        """Whether a request for the log has failed, even one that the source then repeated.

        The outcome `absent` is no failure, since detecting a log's protocol meets it.
        """
        outcomes = {what for log, what in self.job.logs.request_counts() if log == position.url}
        return bool(position.error_counts["head"] or outcomes - {"ok", "absent"})

    async def _first_index_due(self, url: str) -> int:
        since = self.selection.due_since(url)
        if since is None or not supports(self.job.connection, SupportsIndexAt):
            return 0
        index = await self.job.logs.index_at(url, datetime.fromtimestamp(since, UTC))
        await record_cutoff(self.job, url, index, since)
        return index
