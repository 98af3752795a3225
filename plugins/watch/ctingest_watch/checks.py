"""What `doctor` says of the watch list, the channels and the alerts that wait to be sent."""

import os
import time
from collections.abc import Sequence
from pathlib import Path

from trio import to_thread

from ctingest import Check, Consumer, Snapshot, counted, disk
from ctingest.jobs import Job
from ctingest_watch.delivery.channel import Channel
from ctingest_watch.delivery.channels import channels_of
from ctingest_watch.location import alerts_path, has_table
from ctingest_watch.rules.rules import Rules
from ctingest_watch.store.alerts import Alerts
from ctingest_watch.store.database import reading
from ctingest_watch.watcher import check_table, list_in_use, require_own_file

# A running watcher sends an alert within this many seconds, if the channel works.
_LONGEST_DELAY = 60.0


class EarlierAlerts(Consumer):
    """For a `doctor` with no watch list, whose table may still have alerts that were not sent."""

    name = "the alerts"

    async def catch_up(self, snapshot: Snapshot) -> None:
        """It is never run."""

    async def checks(self, job: Job) -> list[Check]:
        path = await alerts_path(job)
        if not await to_thread.run_sync(os.path.isfile, path):
            return []
        return [await to_thread.run_sync(_check_outboxes, path, [])]


async def watch_checks(job: Job) -> list[Check]:
    checks: list[Check] = []
    rules, channels = None, list[Channel]()
    with Check.catching("watch list", checks):
        check_table(job)
        rules = await to_thread.run_sync(Rules, job)
        checks.append(Check("watch list", True, f"{rules.path} has {rules.size}"))
    with Check.catching("channels", checks):
        channels = channels_of(job.context)
        detail = f"alerts go to {', '.join(channel.name for channel in channels)}"
        if job.context.settings["notify"]:
            detail += "; nothing was sent, so try `ctingest watch --test` too"
        checks.append(Check("channels", True, detail))
    with Check.catching("alerts", checks):
        path = await alerts_path(job)
        for each in (path.parent, path):
            await to_thread.run_sync(disk.check_writable, each, "give --alerts another path")
        if not await to_thread.run_sync(os.path.exists, path):
            checks.append(Check("alerts", True, f"they will be kept in {path}"))
        else:
            if rules and channels:
                await to_thread.run_sync(_require_own_file, path, rules, channels, job)
            checks.append(await to_thread.run_sync(_check_outboxes, path, channels))
    return checks


def _require_own_file(path: Path, rules: Rules, channels: Sequence[Channel], job: Job) -> None:
    with reading(path) as file:
        require_own_file(file, list_in_use(rules, [each.id for each in channels], has_table(job)))


def _check_outboxes(path: Path, channels: Sequence[Channel]) -> Check:
    is_watched = disk.is_locked(Path(f"{path}.lock"))
    names = {channel.id: channel.name for channel in channels}
    with reading(path) as file:
        outboxes = Alerts(file).outboxes()
    late = [
        f"{counted(outbox.waiting, 'alert')} for {names.get(outbox.channel, 'a channel')}"
        for outbox in outboxes
        # A removed channel keeps its outbox, even after another has delivered those alerts.
        if outbox.channel in names or outbox.has_unsent
        if not is_watched or outbox.has_failed or time.time() - outbox.oldest > _LONGEST_DELAY
    ]
    if not late:
        return Check("alerts", True, "none is overdue")
    remedy = "find out why with `ctingest watch --test`; they are kept, and sent "
    remedy += "once the channel works" if is_watched else "by the next `follow` or `watch`"
    return Check("alerts", False, f"not delivered: {', '.join(late)}", remedy)
