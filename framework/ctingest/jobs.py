"""For commands that read or move entries: the source and the sinks, opened from the settings."""

from ctingest._base.signals import interruptible, run_interruptible, stoppable
from ctingest._consume.consumers import Consumers
from ctingest._consume.host import ConsumerHost, Following, LogState
from ctingest._consume.loop import Loop
from ctingest._ingest.buffer import flush_interval
from ctingest._ingest.copy import Copier
from ctingest._ingest.histories import compare_rows
from ctingest._ingest.job import Job, open_job, open_table
from ctingest._ingest.plan.advice import command_line
from ctingest._ingest.summary import summarize
from ctingest._ingest.task import cut, cut_stripe
from ctingest._ingest.workers.scanner import Scanner
from ctingest._sink.columns.recipe import Recipe
from ctingest._sink.committer import RunStats
from ctingest._sink.destination import Destination
from ctingest._sink.handle import SinkHandle
from ctingest._sink.reader import Reducer

__all__ = [
    "ConsumerHost",
    "Consumers",
    "Copier",
    "Destination",
    "Following",
    "Job",
    "LogState",
    "Loop",
    "Recipe",
    "Reducer",
    "RunStats",
    "Scanner",
    "SinkHandle",
    "command_line",
    "compare_rows",
    "cut",
    "cut_stripe",
    "flush_interval",
    "interruptible",
    "open_job",
    "open_table",
    "run_interruptible",
    "stoppable",
    "summarize",
]
