"""The second phase of storing batches: committing and counting. `run` and `follow` share it."""

from collections import Counter, defaultdict
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from trio import to_thread

from ctingest._base.errors import Error
from ctingest._base.spans import Span
from ctingest._contracts.metadata import MetadataStore
from ctingest._contracts.source import Missing
from ctingest._sink.writer import WriteResult
from ctingest.coverage import IndexSet, unite
from ctingest.notes.repairs import Incomplete

Publish = Callable[[Sequence[Any], Mapping[str, IndexSet], int], Awaitable[int]]
"""Has the signature of `SinkHandle.commit`."""

_MAX_DEFERRED_COMMITS = 1024


@dataclass
class RunStats:
    """What a run has committed, and what is known about the rest."""

    planned: Mapping[str, IndexSet]
    """For each log, the entries that it set out to store."""
    written: int = 0
    """Rows that the sink added."""
    unparsed: int = 0
    """Entries that could not be parsed."""
    verified: Counter[str] = field(default_factory=Counter)
    """For each log, the entries that were proved."""
    given_up: list[Missing] = field(default_factory=list)
    """The spans that the source reported as missing."""
    abandoned: dict[str, str] = field(default_factory=dict)
    """For each log that was given up, the reason."""
    error: Error | None = None
    """Why the run stopped early, if it did."""
    sent: Counter[str] = field(default_factory=Counter)
    """For each log, the rows that were committed, including any that the sink already had."""
    commits: int = 0
    """The number of commits."""
    incomplete: Counter[str] = field(default_factory=Counter)
    """For each log, the rows that lack details which could not be fetched."""
    to_refetch: dict[str, IndexSet] = field(default_factory=dict)
    """Those of them that a later fetch may complete."""

    _done: list[Mapping[str, IndexSet]] = field(default_factory=list)

    @property
    def outstanding(self) -> dict[str, IndexSet]:
        """For each log, the planned entries that are not committed."""
        self._done = [done := unite(*self._done)]
        return {log: keys - done.get(log, IndexSet.empty()) for log, keys in self.planned.items()}

    def record(self, keys: Mapping[str, IndexSet]) -> None:
        """Count these entries as committed."""
        if self.planned:
            self._done.append(keys)
        # Joined only now and then, since that copies every span, and there may be millions.
        if len(self._done) >= _MAX_DEFERRED_COMMITS:
            self._done = [unite(*self._done)]

    def missing(self) -> list[Missing]:
        """All that was planned and not committed, whether or not the source reported it."""
        return sorted(
            Missing(Span(group.log, *span), group.reason, group.remedy)
            for group in missing_groups(self)
            for span in group.indexes.spans()
        )


@dataclass(frozen=True)
class MissingGroup:
    """The entries of one log that are missing for one reason. They may be millions of spans."""

    log: str
    indexes: IndexSet
    reason: str
    remedy: str = ""


def missing_groups(stats: RunStats) -> list[MissingGroup]:
    """`RunStats.missing` with no object for each span, sorted by each group's first span."""
    by_reason: dict[str, dict[tuple[str, str], list[Span]]] = defaultdict(lambda: defaultdict(list))
    for item in stats.given_up:
        by_reason[item.span.source_url][item.reason, item.remedy].append(item.span)
    groups = []
    for log, outstanding in stats.outstanding.items():
        explained = IndexSet.empty()
        for why, spans in by_reason[log].items():
            reported = IndexSet.covering(spans) - explained
            groups.append(MissingGroup(log, outstanding & reported, *why))
            explained |= reported
        reason = stats.abandoned.get(log) or str(stats.error or "the source did not deliver it")
        groups.append(MissingGroup(log, outstanding - explained, reason))
    return sorted((g for g in groups if g.indexes), key=lambda g: (g.log, g.indexes.bounds))


@dataclass(frozen=True)
class Committer:
    publish: Publish
    stats: RunStats
    notes: Callable[[], Awaitable[MetadataStore]] | None = None
    """Opens the store in which incomplete rows are recorded."""

    async def commit(self, results: Sequence[WriteResult]) -> dict[str, IndexSet]:
        """Commit written batches as one, count them, and return their indexes for each log."""
        by_log = defaultdict(list)
        for result in results:
            by_log[result.log].append(result.indexes)
        keys = {log: IndexSet.union(parts) for log, parts in by_log.items()}
        receipts = [receipt for result in results for receipt in result.receipts]
        # Before the commit, so that a crash cannot leave incomplete rows unrecorded.
        for result in results:
            if result.to_refetch and self.notes:
                record = Incomplete.of(result.log, result.to_refetch, is_proved=result.verified > 0)
                await to_thread.run_sync(record.write, await self.notes())
                self.stats.to_refetch = unite(self.stats.to_refetch, record.keys)
        added = await self.publish(receipts, keys, sum(result.rows for result in results))
        self.stats.written += added
        self.stats.commits += 1
        for result in results:
            self.stats.unparsed += result.unparsed
            self.stats.verified[result.log] += result.verified
            self.stats.incomplete[result.log] += result.incomplete
            self.stats.sent[result.log] += result.rows
        self.stats.record(keys)
        return keys
