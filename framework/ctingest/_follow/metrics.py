"""What a follower tells those who watch it. This runs on the server's threads."""

from collections.abc import Callable, Iterator

from ctingest._base.console import redact
from ctingest._follow.follower import Follower
from ctingest._follow.tail import Position
from ctingest._plugin.protocols import Metric
from ctingest.jobs import Job

_OF_A_LOG: dict[str, tuple[str, Callable[[Position], float]]] = {
    "tree_size": ("Entries in the log", lambda at: at.size),
    "lag_entries": ("Entries above the highest committed one", lambda at: at.lag),
    "missing_entries": ("Entries in holes since following began", lambda at: len(at.holes)),
    "last_head_timestamp_seconds": ("When the log last gave a head", lambda at: at.last_success),
    "log_stopped": ("1 if the log is no longer asked", lambda at: at.stopped),
    "entries_total": ("Entries committed", lambda at: at.written),
}


def collect(job: Job, follower: Follower) -> Iterator[Metric]:
    committer = follower.committer
    for at in follower.followed:
        for name, (text, value) in _OF_A_LOG.items():
            yield Metric(name, text, value(at), {"log": at.url})
        for kind in ("head", "fetch"):
            text = "Polls and ranges given up for now"
            yield Metric("log_errors_total", text, at.errors[kind], {"log": at.url, "kind": kind})
    for (url, outcome), count in getattr(job.connection, "requests", dict)().items():
        yield Metric("requests_total", "Requests to logs", count, {"log": url, "outcome": outcome})
    yield Metric("commits_total", "Commits", committer.commits)
    yield Metric("commit_seconds_total", "Time spent on commits", committer.commit_seconds)
    yield Metric("storage_errors_total", "Failed writes", committer.failures)
    yield Metric("last_commit_timestamp_seconds", "When the last commit was", committer.last_commit)
    yield from job.sink.metrics()


def health(follower: Follower) -> dict[str, object]:
    """Healthy while the storage works and some log does. One log's outage is not ours."""
    troubles = {
        at.url: redact(why)
        for at in follower.followed
        if (why := at.last_error or at.fetch_trouble)
    }
    storage = follower.committer.last_error
    return {
        "healthy": storage is None and len(troubles) < max(len(follower.followed), 1),
        "storage": storage and redact(storage),
        "logs": troubles,
    }
