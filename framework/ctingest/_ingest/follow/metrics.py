"""The follower's metrics and health report. These functions run on the HTTP server's threads."""

from collections.abc import Callable, Iterator

from ctingest._base.redaction import redact
from ctingest._contracts.consumer import Metric
from ctingest._ingest.follow.follower import Follower
from ctingest._ingest.follow.tail import STALE_HEAD, Position
from ctingest._ingest.job import Job

_LOG_GAUGES: dict[str, tuple[str, Callable[[Position], float]]] = {
    "tree_size": ("Entries in the log", lambda p: p.size),
    "floor": ("Where the kept range starts", lambda p: p.floor),
    "lag_entries": ("Entries above the highest committed one", lambda p: p.lag),
    "missing_entries": ("Entries in gaps since following began", lambda p: len(p.gaps)),
    "older_missing_entries": ("Entries in older gaps", lambda p: len(p.older_gaps)),
    "head_stale": ("1 if the log is overdue to sign a new head", lambda p: p.has_stale_head),
    "last_head_timestamp_seconds": ("When the log last served a head", lambda p: p.last_success),
    "log_stopped": ("1 if the log is no longer polled", lambda p: p.stopped_by is not None),
}


def collect(job: Job, follower: Follower) -> Iterator[Metric]:
    storage = follower.storage
    for position in follower.followed:
        labels = {"log": position.url}
        for name, (text, value) in _LOG_GAUGES.items():
            yield Metric(name, text, value(position), labels)
        yield Metric("entries_total", "Rows committed", storage.stats.sent[position.url], labels)
        incomplete = storage.stats.incomplete[position.url]
        yield Metric("incomplete_entries_total", "Rows that lack details", incomplete, labels)
        if head := position.head_time:
            text = "When the log signed its newest head"
            yield Metric("head_signed_timestamp_seconds", text, head.signed_at, labels)
            if head.max_age is not None:
                yield Metric("merge_delay_seconds", "The log's merge delay", head.max_age, labels)
        for kind in ("head", "fetch"):
            count = position.error_counts[kind]
            yield Metric(
                "log_errors_total", "Failed polls and tasks", count, labels | {"kind": kind}
            )
    for (url, outcome), count in job.logs.request_counts().items():
        yield Metric("requests_total", "Requests to logs", count, {"log": url, "outcome": outcome})
    yield Metric("commits_total", "Commits", storage.stats.commits)
    yield Metric("commit_seconds_total", "Time spent on commits", storage.commit_seconds)
    yield Metric("storage_errors_total", "Failed writes", storage.failures)
    yield Metric("last_commit_timestamp_seconds", "When the last commit was", storage.last_commit)
    yield from job.sink.metrics()
    yield from follower.disk.metrics()


def health(follower: Follower) -> dict[str, object]:
    """Healthy while the storage and at least one log work. A consumer cannot change that."""
    followed, storage_error = follower.followed, follower.storage.last_error
    errors = {p.url: redact(text) for p in followed if (text := _problem(p))}
    return {
        "healthy": storage_error is None and len(errors) < max(len(followed), 1),
        "storage": storage_error and redact(storage_error),
        "logs": errors,
        "replicas": follower.consumers.problems(),
        **({"disk": filling} if (filling := follower.disk.problem) else {}),
    }


def _problem(position: Position) -> str | None:
    stale = STALE_HEAD if position.has_stale_head else None
    return position.last_error or position.last_fetch_error or stale
