"""Telling whether what a sink already has of a log is what a table has under the same keys.

If the log has changed its history, and a new table has been made for that, it is not.
"""

import logging
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

from trio import to_thread

from ctingest import Error, FatalError
from ctingest.coverage import IndexSet, Keys
from ctingest.disk import short_hash
from ctingest.jobs import Job, SinkHandle, compare_rows
from ctingest.notes import set_lineages

logger = logging.getLogger("ctingest.replicas")


@dataclass
class HistoryCheck:
    """For a job's table, and an open sink that it feeds."""

    job: Job
    sink: SinkHandle
    may_have_fed: Collection[str]
    """The logs whose rows, if they have neither a lineage nor a head, count as this table's."""
    to_restart: set[str] = field(default_factory=set)
    """The logs whose progress in the sink does not apply. `record` discards it."""
    _changed: dict[str, frozenset[str]] = field(default_factory=dict)
    _checked: Mapping[str, frozenset[str]] = field(default_factory=dict)

    async def check(self, stored: Keys) -> bool:
        """Raise if the sink cannot take these rows. Returns whether there is anything to record."""
        ours = await self.job.main.lineage(stored)
        logs = [log for log, ids in ours.items() if ids != self._checked.get(log)]
        if not (logs and self.sink.keeps_progress):
            return False
        sent = await self._sent()
        theirs, own = await self.sink.lineage(logs), await self.sink.own_ids()
        for log in logs:
            inherited = theirs[log] - own
            if log in sent and (
                ours[log] & theirs[log]
                or await self._has_same_history(log, sent[log], stored[log], bool(inherited))
            ):
                if not ours[log] <= theirs[log]:
                    self._changed[log] = inherited | ours[log]
            elif log in sent or ours[log] != inherited:
                self.to_restart.add(log)
                self._changed[log] = ours[log]
        self._checked = ours
        return bool(self._changed)

    async def record(self) -> None:
        """Call it once the sink exists, and before it is sent a row."""
        notes = await self.sink.notes()

        def write() -> None:
            for log in self.to_restart:
                if self.sink.ledger:
                    self.sink.ledger.forget(log)
                for name in notes.read(f"heads/{short_hash(log)}"):
                    notes.delete(name)
            set_lineages(notes, self._changed)

        if self._changed:
            await to_thread.run_sync(write, abandon_on_cancel=True)
            self._changed, self.to_restart = {}, set()

    async def _sent(self) -> Keys:
        """Under any filter, since all of them share the lineage."""
        if ledger := self.sink.ledger:
            return await self.sink.call("read its ledger", ledger.coverage_of_all_filters)
        return await self.sink.accounted_for()

    async def _has_same_history(
        self, log: str, sent: IndexSet, stored: IndexSet, has_lineage: bool
    ) -> bool:
        """If not, a sink that takes a key twice is sent the log again, and any other is refused."""
        ours, theirs = await self.job.main.notes(), await self.sink.notes()
        is_forced = self.job.context.settings.get("force")
        async with self.job.connect(theirs) as logs:
            size = await logs.stored_head_size(log, theirs)
            try:
                is_consistent = await logs.compare_heads(log, ours, theirs, sent.bounds[1])
                if is_consistent is None and not is_forced:
                    is_consistent = await compare_rows(self.job, self.sink, log)
            except Error as error:
                logger.debug("%s", error)
                is_consistent = None
        has_no_record = size is None and not has_lineage
        if has_no_record and log in self.may_have_fed and is_consistent is not False:
            return True
        if is_consistent and size is not None and sent.bounds[1] <= size:
            return True
        where = f"{self.sink.url} has rows of {log} that did not come from {self.job.main.url}"
        if not self.sink.reports_coverage:
            logger.warning("%s, so it is sent all of that table's", where)
            return False
        if is_consistent is False:
            raise FatalError(
                f"{where}, and are from another history of that log", remedy="use a new sink"
            )
        if sent.overlaps(stored) and not is_forced:
            raise FatalError(
                f"{where}, and cannot be shown to be the same entries",
                remedy="use a new sink, or if they are, pass --force once",
            )
        return True
