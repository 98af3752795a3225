"""For commands that read or move entries: the source and the sinks, opened from the settings."""

from ctingest._base.signals import interruptible, run_interruptible, stoppable
from ctingest._ingest.buffer import flush_interval
from ctingest._ingest.job import Job, LogState, Maintainer, Service, open_job
from ctingest._ingest.task import cut
from ctingest._ingest.workers.scanner import Scanner
from ctingest._replicas.record import ReplicaRecord
from ctingest._sink.columns.recipe import Recipe
from ctingest._sink.committer import RunStats
from ctingest._sink.covers.answer import Covers
from ctingest._sink.handle import SinkHandle
from ctingest._sink.reader import Reducer
from ctingest._sink.view import TableView, TimeRange

__all__ = [
    "Covers",
    "Job",
    "LogState",
    "Maintainer",
    "Recipe",
    "Reducer",
    "ReplicaRecord",
    "RunStats",
    "Scanner",
    "Service",
    "SinkHandle",
    "TableView",
    "TimeRange",
    "cut",
    "flush_interval",
    "interruptible",
    "open_job",
    "run_interruptible",
    "stoppable",
]
