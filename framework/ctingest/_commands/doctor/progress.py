"""The checks of a sink that has been written: its follower, its logs' rows, and its replicas."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from ctingest._base.spans import Span
from ctingest._base.text import counted
from ctingest._commands.doctor.logs import AskedLog
from ctingest._contracts.consumer import Check
from ctingest._ingest.estimate.forecast import DAY
from ctingest._ingest.follow.state import FollowerState
from ctingest._ingest.job import Job
from ctingest._ingest.plan.advice import command_line, fill_command
from ctingest._ingest.plan.state_file import live_indexes
from ctingest.coverage import IndexSet, Keys, count_keys
from ctingest.notes.following import Start, follower_lock, is_followed
from ctingest.notes.replicas import ReplicaRegistry

# While a follower runs, so many seconds of a log's entries may be on their way, or else so many
# entries.
_SECONDS_IN_FLIGHT, _ENTRIES_IN_FLIGHT = 600, 256
_MOST_NAMED = 3
_START = "start `ctingest follow` with these settings"
_SEE_MESSAGES = "the follower is at work on it; if this does not shrink, read its warnings"


@dataclass(frozen=True)
class ProgressChecks:
    """Blocking code."""

    job: Job
    logs: Sequence[AskedLog]
    starts: Mapping[str, Start]
    stored: Keys
    incomplete: Keys

    def run(self) -> list[Check]:
        is_running = self._is_follower_running()
        checks = [self._follower(is_running)]
        if self.logs and (self.stored or self.starts):
            checks += [self._held(is_running), self._gaps(is_running), self._lag(is_running)]
        if rows := count_keys(self.incomplete):
            detail = f"{counted(rows, 'row')} lack details that a log did not serve"
            remedy = "`follow` and `run` fetch them again; if they stay, tell the log's operator"
            checks.append(Check("incomplete rows", False, detail, remedy))
        return [*checks, *self._replicas()]

    def _is_follower_running(self) -> bool:
        """One with other settings counts if it has all of these logs that have begun."""
        notes = self.job.notes
        if notes.is_locked(follower_lock(FollowerState(self.job).name)):
            return True
        begun = {log.url for log in self.logs if log.position.has_rows_to_report}
        return is_followed(notes) and begun <= live_indexes(notes).keys()

    def _follower(self, is_running: bool) -> Check:
        if is_running:
            return Check("follower", True, "it is running")
        if not self.starts:
            return Check("follower", True, "none has run yet")
        detail = f"no follower of these logs is writing {self.job.sink.url}"
        return Check("follower", False, detail, _START)

    def _held(self, is_running: bool) -> Check:
        absent = [log.url for log in self.logs if log.position.first is None and _has_entries(log)]
        if not absent:
            return Check("held", True, "every selected log has been started")
        detail = f"the sink has nothing of {counted(len(absent), 'selected log')}: {_some(absent)}"
        remedy = "restart the follower with these settings" if is_running else _START
        return Check("held", False, detail, f"{remedy}, or select fewer logs")

    def _gaps(self, is_running: bool) -> Check:
        missing, older = dict[str, int](), dict[str, IndexSet]()
        for log in self.logs:
            position = log.position
            settled = max(position.top - _in_flight([log], is_running), 0)
            gaps = position.gaps & IndexSet.spanning(0, settled)
            if position.older_gaps:
                older[log.url] = position.older_gaps
            if count := len(gaps) + len(position.older_gaps):
                missing[log.url] = count
        if not missing:
            return Check("gaps", True, "no entry is missing")
        remedy = _SEE_MESSAGES if is_running else f"{_START}, which fills them"
        if older:
            spans = [Span(url, *gaps.bounds) for url, gaps in older.items()]
            remedy = f"a follower leaves gaps from before it began, so {self._fill(spans)}"
        return Check("gaps", False, f"{_amounts(missing)} missing: {_worst(missing)}", remedy)

    def _lag(self, is_running: bool) -> Check:
        started = [log for log in self.logs if log.has_answered and log.position.first is not None]
        lags = {log.url: log.position.lag for log in started}
        late = {
            log.url: lags[log.url]
            for log in started
            if lags[log.url] > _in_flight([log], is_running)
        }
        if not late:
            return Check("lag", True, f"{counted(sum(lags.values()))} behind the heads")
        remedy = _SEE_MESSAGES if is_running else _START
        unfollowed = (
            log.position for log in started if log.url in late.keys() - self.starts.keys()
        )
        if spans := [Span(each.url, each.top, each.size) for each in unfollowed]:
            remedy = f"a first `follow` starts at the head, so {self._fill(spans)}"
        return Check("lag", False, f"{_amounts(late)} behind the heads: {_worst(late)}", remedy)

    def _fill(self, spans: Sequence[Span]) -> str:
        others = f", and likewise for {counted(len(spans) - 1, 'other log')}" if spans[1:] else ""
        return f"run `{fill_command(self.job.context, spans[0])}`{others}"

    def _replicas(self) -> Iterator[Check]:
        """Each that the table records, since `--keep` spares rows even for one that is not fed."""
        registry, has_follower = ReplicaRegistry(self.job.notes), is_followed(self.job.notes)
        for replica, record in registry.records().items():
            lag = count_keys(registry.lacking(replica, record, self.stored))
            is_fed = registry.is_fed(replica)
            detail = f"`{record.name}` " + (
                f"lacks {counted(lag, 'row')}" if lag else "has every row"
            )
            removal = command_line(self.job.context, "replicas", "--remove", record.name)
            forget = f"forget it with `{removal}`"
            if record.error:
                remedy = f"mend it, and it is sent what it lacks; or {forget}"
                yield Check("replica", False, f"{detail}: {record.error}", remedy)
            elif lag <= _in_flight(self.logs, is_fed or has_follower):
                yield Check("replica", True, detail)
            elif is_fed:
                yield Check("replica", False, detail, "it is being fed; check that this shrinks")
            else:
                remedy = f"run `follow` with the settings that feed it, or {forget}"
                yield Check("replica", False, detail, remedy)


def _has_entries(log: AskedLog) -> bool:
    return log.position.size > log.position.floor if log.has_answered else not log.is_closed


def _in_flight(logs: Sequence[AskedLog], is_running: bool) -> int:
    rate = sum(log.growth.entries_per_day for log in logs if log.growth) / DAY
    return max(round(rate * _SECONDS_IN_FLIGHT), _ENTRIES_IN_FLIGHT) if is_running else 0


def _amounts(counts: Mapping[str, int]) -> str:
    total = sum(counts.values())
    return f"{counted(total)} of {counted(len(counts), 'log')} {'is' if total == 1 else 'are'}"


def _worst(counts: Mapping[str, int]) -> str:
    ordered = sorted(counts, key=lambda url: -counts[url])
    return _some([f"{url} ({counts[url]:,})" for url in ordered] if ordered[1:] else ordered)


def _some(items: Sequence[str]) -> str:
    more = f", and {len(items) - _MOST_NAMED:,} more" if len(items) > _MOST_NAMED else ""
    return ", ".join(items[:_MOST_NAMED]) + more
