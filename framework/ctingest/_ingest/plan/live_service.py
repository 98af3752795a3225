"""A live service's ceiling for each log, and the warnings that go with it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from ctingest._base.console import logger
from ctingest._base.spans import Span
from ctingest._ingest.plan.advice import fill_command
from ctingest._ingest.plan.ceiling import Ceiling, has_stopped, is_reading_ahead, service_ceiling
from ctingest._ingest.plan.log_plan import GapsAbove, LogPlan
from ctingest._ingest.plan.state_file import State
from ctingest._plugin.command import Context
from ctingest.coverage import IndexSet


@dataclass(frozen=True)
class LiveService:
    context: Context
    state: State
    followers: Mapping[str, int]
    held: Sequence[Mapping[str, IndexSet]]
    is_table: bool
    """Whether the main sink is one that the service may be writing too."""

    def ceiling(self, log: str) -> Ceiling | None:
        main = self.held[-1].get(log) if self.is_table else None
        return service_ceiling(log, self.state, self.followers, main)

    def review(self, plan: LogPlan) -> LogPlan:
        """Warn of possible duplicates below the service's ceiling, and of gaps above it."""
        url, state = plan.source_url, self.state
        ceiling = self.ceiling(url)
        is_unguarded = self.is_table and url not in self.followers and url not in self.held[-1]
        if plan.gaps and is_unguarded and is_reading_ahead(url, state):
            logger.warning(
                "%s: the live service is reading it but has committed none of it, so the entries "
                "just below the ceiling may be stored twice; `ctingest optimize` fixes that",
                url,
            )
        if ceiling is None or plan.start is None:
            return plan
        if not (stored := IndexSet.union(each[url] for each in self.held if url in each)):
            return plan
        to, top = self.context.settings["to"], stored.bounds[1]
        hidden = IndexSet.spanning(
            max(ceiling.index, plan.start), top if to is None else min(to, top)
        )
        if not (gaps := hidden - stored):
            return plan
        command = fill_command(self.context, Span(url, *gaps.bounds))
        above = GapsAbove(url, gaps, ceiling, command, has_stopped(url, state))
        logger.warning("%s", above.as_error())
        return replace(plan, above=above)
