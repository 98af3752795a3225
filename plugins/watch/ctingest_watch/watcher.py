"""What `watch` and `follow` share: the rules, the alerts file, and a sender for each channel."""

import logging
from collections import Counter
from collections.abc import AsyncIterator, Iterable
from contextlib import ExitStack, asynccontextmanager, closing
from dataclasses import dataclass, field

import pyarrow as pa
import trio
from trio import to_thread

from ctingest import Error, SupportsFind, UsageError
from ctingest.disk import lock
from ctingest.jobs import Job
from ctingest_search.seam import require
from ctingest_watch.alert import Alert
from ctingest_watch.delivery.channels import channels_of
from ctingest_watch.delivery.sender import Sender
from ctingest_watch.location import SCHEME, alerts_path
from ctingest_watch.rules.rules import Rules
from ctingest_watch.store.alerts import Alerts
from ctingest_watch.store.database import Database
from ctingest_watch.store.progress import CheckProgress

logger = logging.getLogger("ctingest.watch")


@dataclass
class Watcher:
    rules: Rules
    file: Database
    senders: list[Sender]
    found: Counter[str] = field(default_factory=Counter)
    """The new alerts by their reason, and those that were "silenced"."""
    checked_rows: int = 0

    def __post_init__(self) -> None:
        self.alerts, self.progress = Alerts(self.file), CheckProgress(self.file)
        self.channel_ids = [sender.channel.id for sender in self.senders]
        self._token = trio.lowlevel.current_trio_token()

    def check(self, rows: pa.Table) -> None:
        """Record the alerts for rows that may match. Blocking, and thread-safe."""
        alerts = list(self.rules.alerts_for(rows))
        new = self.alerts.record(alerts, self.channel_ids) if alerts else []
        self._token.run_sync_soon(self._announce, new)

    async def report_trouble(self, alert: Alert) -> None:
        await to_thread.run_sync(self.alerts.record_trouble, alert, self.channel_ids)
        self._announce([alert])

    def _announce(self, alerts: Iterable[Alert]) -> None:
        kinds = Counter("silenced" if "silenced_by" in a.body else a.body["reason"] for a in alerts)
        self.found += kinds
        if queued := kinds.total() - kinds["silenced"]:
            for sender in self.senders:
                sender.wake(queued)


@asynccontextmanager
async def open_watcher(job: Job) -> AsyncIterator[Watcher]:
    """It checks the settings first, and then locks the alerts file."""
    settings = job.context.settings
    _check_table(job)
    channels, rules = channels_of(settings), await to_thread.run_sync(Rules, job)
    if "tbs_sha256" not in rules.columns:
        logger.info("The table lacks tbs_sha256, so one certificate may give several alerts")
    if "not_after" not in rules.columns:
        logger.warning("the table lacks not_after, so entries that cannot be parsed go unnoticed")
    path = await alerts_path(job)
    with ExitStack() as stack:
        file = stack.enter_context(closing(await to_thread.run_sync(Database, path)))
        if not stack.enter_context(lock(path.with_name(f"{path.name}.lock"), wait=False)):
            remedy = "stop it, or give this one its own --alerts FILE"
            raise Error(f"another command is watching with {path}", remedy=remedy)
        senders = [Sender(each, Alerts(file), settings["notify-timeout"]) for each in channels]
        watcher = Watcher(rules, file, senders)
        await to_thread.run_sync(watcher.alerts.use_channels, watcher.channel_ids)
        yield watcher


def _check_table(job: Job) -> None:
    if len(job.sinks) > 1:
        remedy = "leave staging out; staged rows are checked once they are merged"
        raise UsageError("--watchlist applies to a main table", remedy=remedy)
    if not (job.sink.url.startswith(SCHEME) or job.sink.supports(SupportsFind)):
        cause = f"alerts come from a table, and {job.sink.url} cannot be searched"
        raise UsageError(cause, remedy="use --table, with --also for the sink, or else --no-table")
    if job.context.settings["watch-since"]:
        require(job, ["seen"], "--watch-since")
