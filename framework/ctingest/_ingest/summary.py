"""The result of a command that stores entries: what it stored, and what is still missing."""

import heapq
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from operator import attrgetter

from ctingest._base.console import logger
from ctingest._base.errors import Error
from ctingest._base.redaction import redact
from ctingest._base.spans import Span
from ctingest._base.text import counted
from ctingest._ingest.plan.log_plan import LogPlan
from ctingest._plugin.command import streamed
from ctingest._sink.committer import MissingGroup, RunStats, missing_groups
from ctingest.results import ExportResult, MissingSpan

_SPANS_SHOWN = 10


def summarize(
    stats: RunStats, planned: int, filters: dict[str, object], unreachable: Sequence[LogPlan] = ()
) -> tuple[ExportResult, Error | None]:
    """What `run` and `export` both report, and the failure, if any."""
    groups = missing_groups(stats)
    spans = [*map(_spans_of, groups), *map(_spans_of_unreachable, unreachable)]
    result = ExportResult(
        planned=planned,
        written=stats.written,
        unparsed=stats.unparsed,
        verified=stats.verified.total(),
        missing=streamed(_in_order(spans)),
        filters=filters,
    )
    return result, stats.error or _missing_error(groups)


def _spans_of(group: MissingGroup) -> Iterator[MissingSpan]:
    reason = redact(group.reason)
    return (MissingSpan(group.log, start, stop, reason) for start, stop in group.indexes.spans())


def _spans_of_unreachable(plan: LogPlan) -> Iterator[MissingSpan]:
    if plan.gaps:
        return _spans_of(MissingGroup(plan.source_url, plan.gaps, str(plan.error)))
    wanted = plan.wanted
    return iter([MissingSpan(plan.source_url, wanted.start, wanted.stop, redact(str(plan.error)))])


def _in_order(spans: Iterable[Iterator[MissingSpan]]) -> Iterator[MissingSpan]:
    return heapq.merge(*spans, key=attrgetter("source_url", "start"))


def _missing_error(groups: list[MissingGroup]) -> Error | None:
    if not groups:
        return None
    count = sum(len(group.indexes.starts) for group in groups)
    if count == 1:
        where = f"{Span(groups[0].log, *groups[0].indexes.bounds)}: {groups[0].reason}"
    else:
        where = f"{count:,} spans, which --json lists"
        for item in islice(_in_order(map(_spans_of, groups)), _SPANS_SHOWN):
            span = Span(item.source_url, item.start, item.stop)
            logger.warning("%s is missing: %s", span, item.reason)
    total = counted(sum(len(group.indexes) for group in groups))
    remedies = dict.fromkeys(
        group.remedy or "run the same command again to retry" for group in groups
    )
    return Error(f"{total} missing in {where}", remedy="; for others, ".join(remedies))
