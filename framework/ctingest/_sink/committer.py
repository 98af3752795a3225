"""The second phase of storing batches: committing and counting. `run` and `follow` share it."""

from collections import Counter, defaultdict
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from ctingest._base.errors import Error
from ctingest._base.spans import Span
from ctingest._plugin.protocols import Missing
from ctingest._sink.writer import WriteResult
from ctingest.coverage import IndexSet

Publish = Callable[[Sequence[Any], Mapping[str, IndexSet], int], Awaitable[int]]
"""Has the signature of `SinkHandle.commit`."""


@dataclass
class RunStats:
    """What a run has committed, and what is known about the rest."""

    outstanding: dict[str, IndexSet]
    """For each log, the planned entries that are not committed."""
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
    failure: str | None = None
    """Why the run stopped early, if it did."""
    error: Error | None = None
    """The exception behind `failure`."""
    sent: Counter[str] = field(default_factory=Counter)
    """For each log, the rows that were committed, including any that the sink already had."""
    commits: int = 0
    """The number of commits."""
    incomplete: Counter[str] = field(default_factory=Counter)
    """For each log, the rows that lack details which could not be fetched."""

    def missing(self) -> list[Missing]:
        """All that was planned and not committed, whether or not the source reported it."""
        by_reason: dict[str, dict[tuple[str, str], list[Span]]] = defaultdict(
            lambda: defaultdict(list)
        )
        for item in self.given_up:
            by_reason[item.span.source_url][item.reason, item.remedy].append(item.span)
        missing: list[Missing] = []
        for log, rest in self.outstanding.items():
            for why, spans in by_reason[log].items():
                reported = rest & IndexSet.covering(spans)
                missing += (Missing(Span(log, *span), *why) for span in reported.spans())
                rest -= reported
            reason = self.abandoned.get(log) or self.failure or "the source did not deliver it"
            missing += (Missing(Span(log, *span), reason) for span in rest.spans())
        return sorted(missing)


@dataclass(frozen=True)
class Committer:
    publish: Publish
    stats: RunStats

    async def commit(self, results: Sequence[WriteResult]) -> dict[str, IndexSet]:
        """Commit written batches as one, count them, and return their indexes for each log."""
        logs = {result.log for result in results}
        keys = {log: IndexSet.union(r.indexes for r in results if r.log == log) for log in logs}
        receipts = [receipt for result in results for receipt in result.receipts]
        added = await self.publish(receipts, keys, sum(result.rows for result in results))
        self.stats.written += added
        self.stats.commits += 1
        for result in results:
            self.stats.unparsed += result.unparsed
            self.stats.verified[result.log] += result.verified
            self.stats.incomplete[result.log] += result.incomplete
            self.stats.sent[result.log] += result.rows
        for log in keys.keys() & self.stats.outstanding.keys():
            self.stats.outstanding[log] -= keys[log]
        return keys
