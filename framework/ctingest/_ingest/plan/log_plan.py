"""The plan for one log: its range, its ceiling and its gaps."""

from dataclasses import dataclass, field, replace

from ctingest._base.errors import Error
from ctingest._base.spans import Span
from ctingest._base.text import counted
from ctingest._contracts.table import Floor
from ctingest._ingest.plan.ceiling import (
    Ceiling,
    lowest,
)
from ctingest.coverage import IndexSet
from ctingest.results import LogRange


@dataclass(frozen=True)
class GapsAbove:
    """Gaps between a live service's ceiling and the highest stored index."""

    log: str
    gaps: IndexSet
    ceiling: Ceiling
    fill_command: str
    service_has_stopped: bool
    """If so, it will never fill them."""

    def as_error(self) -> Error:
        span, missing = Span(self.log, *self.gaps.bounds), counted(len(self.gaps))
        cause = f"{span}: {missing} missing above the ceiling that {self.ceiling.set_by} sets"
        condition = "" if self.service_has_stopped else "once no service is reading this log, "
        return Error(cause, remedy=f"{condition}fill them with `{self.fill_command}`")


@dataclass(frozen=True)
class LogPlan:
    source_url: str
    start: int | None
    """None if neither a setting nor a stored row says where to start."""
    ceiling: Ceiling | None
    gaps: IndexSet = field(default_factory=IndexSet.empty)
    error: Error | None = None
    above: GapsAbove | None = None
    floor: Floor | None = None
    has_left: bool = False
    """Whether `--logs` no longer selects it."""

    @property
    def wanted(self) -> Span:
        start = self.start or 0
        return Span(self.source_url, start, max(start, self.ceiling.index if self.ceiling else 0))

    def under(self, ceiling: Ceiling) -> "LogPlan":
        gaps = self.gaps & IndexSet.spanning(0, ceiling.index)
        return replace(self, ceiling=lowest([self.ceiling, ceiling]), gaps=gaps)

    def over(self, floor: Floor | None) -> "LogPlan":
        if floor is None or self.start is None:
            return replace(self, floor=floor)
        return replace(self, floor=floor, start=max(self.start, floor.index))

    def describe(self) -> str:
        kept = f"; kept from {self.floor.index} on" if self.floor and self.floor.index else ""
        if self.start is None or self.ceiling is None:
            remedy = "start it with --from N or --last N"
            return f"{self.source_url}: skipped, as it has no rows{kept}; {remedy}"
        ceiling = f"the ceiling is {self.ceiling.index}, set by {self.ceiling.set_by}{kept}"
        if not self.wanted:
            return f"{self.source_url}: nothing to do from {self.start} on, as {ceiling}"
        gaps = f"{counted(len(self.gaps))} missing in {counted(len(self.gaps.starts), 'gap')}"
        return f"{self.wanted}: {gaps if self.gaps else 'no gaps'}; {ceiling}"

    def as_result(self) -> LogRange:
        set_by = self.ceiling.set_by if self.ceiling else None
        error = str(self.error) if self.error else None
        above = len(self.above.gaps) if self.above else 0
        wanted, floor = self.wanted, self.floor.index if self.floor else 0
        return LogRange(self.source_url, wanted.start, wanted.stop, set_by, error, above, floor)
