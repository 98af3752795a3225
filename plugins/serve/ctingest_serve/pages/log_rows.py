"""The rows of the logs' page, with the troubled logs first."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from enum import StrEnum

from ctingest.coverage import IndexSet
from ctingest.results import LogStatus
from ctingest_serve.pages.charts import Coverage, coverage_of
from ctingest_serve.pages.wording import without_flags


class State(StrEnum):
    """The worst is first."""

    DOWN = "down"
    SLOW = "slow"
    HAS_GAPS = "has gaps"
    UP = "up"
    CLOSED = "closed"


@dataclass(frozen=True)
class LogRow:
    log: LogStatus
    state: State
    coverage: Coverage

    @property
    def is_awaited(self) -> bool:
        return self.state is State.SLOW and bool(self.log.error)

    @property
    def cause(self) -> str:
        """The log's error, without its URL and without the remedy, which is for a command."""
        cause = (self.log.error or "").rsplit("; ", 1)[0]
        return without_flags(cause.replace(self.log.source_url, "the log", 1))


def is_slow(log: LogStatus) -> bool:
    """Whether `status` stopped waiting for it, which does not show that it is down."""
    return (log.error or "").startswith(f"{log.source_url} has not answered")


def rows_of(
    logs: Sequence[LogStatus], late: Sequence[LogStatus], stored: Mapping[str, IndexSet]
) -> list[LogRow]:
    """`late` has the outcomes of waiting longer for the slow logs."""
    rows, outcomes = [], {log.source_url: log for log in late}
    for log in logs:
        state = State.SLOW if is_slow(log) else _state_of(log)
        if state is State.SLOW and (outcome := outcomes.get(log.source_url)):
            log = replace(outcome, daily=log.daily)
            state = State.DOWN if log.error else State.SLOW
        coverage = coverage_of(log, stored.get(log.source_url, IndexSet.empty()))
        rows.append(LogRow(log, state, coverage))
    return sorted(rows, key=lambda row: (list(State).index(row.state), -(row.log.lag or 0)))


def _state_of(log: LogStatus) -> State:
    if log.error:
        return State.DOWN
    if log.missing:
        return State.HAS_GAPS
    return State.CLOSED if log.is_closed else State.UP
