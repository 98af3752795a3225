"""What `watch` and `follow` share: the rules, the alerts file, and a sender for each channel."""

import logging
import os
import time
from collections import Counter
from collections.abc import AsyncIterator, Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, asynccontextmanager, closing, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

import trio
from trio import to_thread

from ctingest import Error, MetadataStore, UsageError
from ctingest.jobs import Job
from ctingest_search.conditions import require
from ctingest_watch.delivery.channels import channels_of
from ctingest_watch.delivery.sender import Sender
from ctingest_watch.delivery.stdout import STDOUT
from ctingest_watch.judge import Judge
from ctingest_watch.location import alerts_path, has_table, note_path, noted_path
from ctingest_watch.messages.alert import Alert
from ctingest_watch.rules.rules import Rules
from ctingest_watch.store.alerts import Alerts
from ctingest_watch.store.database import AlertsFile
from ctingest_watch.store.identity import ListInUse, last_list, save_list
from ctingest_watch.store.marks import ITEM_ADDED, REOPENED, Marks
from ctingest_watch.store.progress import CheckProgress

logger = logging.getLogger("ctingest.watch")


@dataclass
class Watcher:
    rules: Rules
    file: AlertsFile
    senders: list[Sender]
    has_table: bool
    server: str | None
    """The address of the pages, if it is known."""
    found: Counter[str] = field(default_factory=Counter)
    """The new alerts by their reason, and those that were "silenced"."""
    checked_rows: int = 0

    def __post_init__(self) -> None:
        self.alerts, self.progress = Alerts(self.file), CheckProgress(self.file)
        self.channel_ids = [sender.channel.id for sender in self.senders]
        self._token = trio.lowlevel.current_trio_token()
        channels = [sender.channel for sender in self.senders]
        self.judge = Judge(self.rules, self.file, channels, self.server, self._announce)
        self._applied: object = None

    def apply_rules(self) -> None:
        """If the rules have changed, judge again the certificates that were silenced. Blocking."""
        # In a transaction, so that whatever the earlier rules have silenced is in the file by now.
        with self.file.transaction():
            revision = self.rules.revision, Marks(self.file).get(REOPENED)
        if revision != self._applied:
            self.judge.judge_again()
            self.claim_file()
            self._applied = revision

    @contextmanager
    def sending(self) -> Iterator[Callable[[Iterable[Alert]], None]]:
        """A transaction, and a function that stores and queues alerts in it. Blocking."""
        kinds = Counter[str]()

        def send(alerts: Iterable[Alert]) -> None:
            for alert in alerts:
                linked = alert.linked(self.server, to_all=alert["reason"] == "report")
                kinds[alert["reason"]] += self.alerts.record(linked, self.channel_ids)

        with self.file.transaction():
            yield send
        self._announce(kinds)

    def claim_file(self) -> None:
        """Record the list and its channels, unless the file serves another list. Blocking."""
        used = list_in_use(self.rules, self.channel_ids, self.has_table)
        if (last := last_list(self.file)) != used:
            require_own_file(self.file, used)
            if last and not self.has_table and used.items - last.items:
                Marks(self.file).set(ITEM_ADDED, time.time())
            save_list(self.file, used)

    def report_trouble(self, alert: Alert) -> None:
        """Blocking."""
        with self.sending() as send:
            send([alert])
            self.alerts.note_trouble(alert)

    def _announce(self, kinds: Counter[str]) -> None:
        self._token.run_sync_soon(self._count, kinds)

    def _count(self, kinds: Counter[str]) -> None:
        self.found += kinds
        for sender in self.senders:
            sender.wake()


@asynccontextmanager
async def open_watcher(job: Job) -> AsyncIterator[Watcher]:
    """It checks the settings first, and then locks the alerts file."""
    settings = job.context.settings
    check_table(job)
    channels, rules = channels_of(job.context), await to_thread.run_sync(Rules, job)
    if "tbs_sha256" not in rules.columns:
        logger.info("The table lacks tbs_sha256, so one certificate may give several alerts")
    if not {"not_after", "ip_addresses", "as_der"} & set(rules.columns):
        logger.warning("the table lacks not_after, so an entry with no DNS name counts as unparsed")
    path = await alerts_path(job)
    is_default = has_table(job) and not settings["alerts"]
    if is_default:
        await to_thread.run_sync(_bring_along, job.notes, path)
    with ExitStack() as stack:
        file = stack.enter_context(closing(await to_thread.run_sync(AlertsFile, path)))
        if not await to_thread.run_sync(stack.enter_context, file.locked()):
            remedy = "stop it, or give this one its own --alerts FILE"
            raise Error(f"another command is watching with {path}", remedy=remedy)
        senders = [Sender(each, Alerts(file), settings["notify-timeout"]) for each in channels]
        watcher = Watcher(rules, file, senders, has_table(job), settings["server-url"])
        await to_thread.run_sync(watcher.claim_file)
        await to_thread.run_sync(watcher.alerts.use_channels, watcher.channel_ids)
        if is_default and await to_thread.run_sync(noted_path, job.notes) != path:
            with suppress(Error):  # the table may be read-only
                await to_thread.run_sync(note_path, job.notes, path)
        yield watcher


def list_in_use(rules: Rules, channels: Sequence[str], has_table: bool) -> ListInUse:
    path, items = os.path.abspath(rules.path), rules.watchlist.items
    return ListInUse(path, items, frozenset(channels), has_table, STDOUT in channels)


def require_own_file(file: AlertsFile, used: ListInUse) -> None:
    """Raise if the alerts file serves another list. Blocking."""
    if (last := last_list(file)) and last != used and used.clashes_with(last):
        raise UsageError(
            f"the alerts file {file.path} belongs to the watch list {last.path}",
            remedy="give this list its own --alerts FILE, or "
            + (
                "change it and its channels one at a time"
                if last.path == used.path
                else "remove that list if it is unused"
            ),
        )


def _bring_along(notes: MetadataStore, path: Path) -> None:
    """Give a copy of a table the alerts file of its original, so that it repeats no alert."""
    if os.path.exists(path):
        return
    if (earlier := noted_path(notes)) and os.path.isfile(earlier):
        with closing(AlertsFile(earlier)) as file:
            file.copy_to(path)
        logger.info("Continuing from a copy of the alerts file %s", earlier)
    elif earlier:
        logger.warning("the alerts file %s is gone, so unexpired certificates alert again", earlier)


def check_table(job: Job) -> None:
    if job.staging:
        remedy = "leave staging out; staged rows are checked once they are merged"
        raise UsageError("--watchlist applies to a main table", remedy=remedy)
    if has_table(job) and job.sink.table is None:
        cause = f"alerts come from a table, and {job.sink.url} cannot be searched"
        raise UsageError(cause, remedy="use --table, with --also for the sink, or else --no-table")
    if job.context.settings["watch-since"]:
        require(job, ["seen"], "--watch-since")
