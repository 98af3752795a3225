"""`ctingest watch`: check what the table holds, send the alerts, and exit."""

import logging
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import trio

from ctingest import Context, Error, Progress, Report, UsageError, counted, first_error, streamed
from ctingest.coverage import count_keys
from ctingest.jobs import Job, open_job
from ctingest_shared.covers.answer import find_covers
from ctingest_shared.covers.time_range import TimeRange
from ctingest_watch.checker import Checker, look_back
from ctingest_watch.commands import triage
from ctingest_watch.commands.dry_run import dry_run
from ctingest_watch.delivery.channel import Channel, NotSent
from ctingest_watch.delivery.channels import channels_of
from ctingest_watch.delivery.sender import Sender
from ctingest_watch.delivery.stdout import STDOUT
from ctingest_watch.inventory.reminders import Reminders
from ctingest_watch.location import has_table, require_table
from ctingest_watch.messages.alert import Body, notice
from ctingest_watch.results import WatchResult
from ctingest_watch.store.alerts import Alerts
from ctingest_watch.store.database import changing, reading
from ctingest_watch.store.triage import Selection
from ctingest_watch.watcher import Watcher, open_watcher

logger = logging.getLogger("ctingest.watch")

_OTHER_MODES = ("test", "list", "open", "silenced", "ack", "reopen")


async def run(context: Context) -> Report:
    settings = context.settings
    # A variable or a key of the config file is meant for other commands.
    is_dry_run = settings.is_explicit("dry-run") and settings["dry-run"]
    since = settings["since"] if settings.is_flag("since") else None
    mode = next((name for name in _OTHER_MODES if settings[name]), None)
    if mode and (is_dry_run or (settings["open"] and mode not in ("list", "open"))):
        other = "--dry-run" if is_dry_run else "--open"
        raise UsageError(f"--{mode} and {other} cannot be used together", remedy="keep one of them")
    if settings["note"] and not settings["ack"]:
        raise UsageError("--note needs an alert", remedy="add --ack ID, or --ack all")
    if since and mode in (None, "test"):
        raise UsageError("--since is for --list", remedy="for a new item, use --watch-since")
    if mode:
        return await (_test(context) if mode == "test" else triage.run(context, since))
    if not settings["watchlist"]:
        raise UsageError("there is nothing to watch", remedy="give it --watchlist FILE")
    async with open_job(context) as job:
        if not has_table(job):
            raise UsageError("with --no-table there are no rows to check", remedy="use `follow`")
        await require_table(job)
        return await (dry_run(job) if is_dry_run else _watch(job))


async def _watch(job: Job) -> Report:
    async with open_watcher(job) as watcher:
        before = await trio.to_thread.run_sync(watcher.alerts.last_number)
        senders = [sender for sender in watcher.senders if sender.channel.id != STDOUT]
        async with trio.open_nursery() as nursery:
            for sender in senders:
                nursery.start_soon(sender.run)
            covered = await _check(job, watcher)
            for sender in senders:
                sender.finish(job.context.settings["retry-for"])
            await _show_sending(senders, nursery)
        last = await trio.to_thread.run_sync(watcher.alerts.last_number)
    del watcher.found["report"]
    silenced = watcher.found.pop("silenced", 0)
    logger.info(
        "Found %s for %s%s",
        counted(watcher.found.total(), "new alert"),
        watcher.rules.size,
        f"; `ctingest watch --silenced` lists {silenced:,} more" if silenced else "",
    )
    undelivered = sum(sender.waiting for sender in senders)
    result, path = WatchResult([], silenced, undelivered, **covered), watcher.file.path
    if not senders:
        return _print_outbox(path, last, result)
    bodies = (each.body for each in triage.listed(path, Selection(), before))
    result = replace(result, alerts=streamed(bodies))
    return Report(result, failure=_failure_of(senders), omit=["items"])


async def _check(job: Job, watcher: Watcher) -> dict[str, Any]:
    """Returns the keys of the result that say what was covered."""
    await trio.to_thread.run_sync(watcher.apply_rules)
    await (checker := Checker(job, watcher)).start()
    # Another process may add rows for ever.
    due = checker.stored
    with Progress("Checking new rows", count_keys(checker.unchecked)) as progress:
        while True:
            await checker.step(await job.main.snapshot(), due)
            progress.done = watcher.checked_rows
            if not checker.unchecked:
                break
    await checker.adopt_items()
    await checker.save()
    await look_back(job, watcher, lambda rows: None)
    await checker.save()
    for judge in (watcher.judge.judge_earlier, watcher.judge.judge_new):
        await trio.to_thread.run_sync(judge)
    await (reminders := Reminders(job, watcher)).warn_of_expiry(())
    await reminders.report(())
    await trio.lowlevel.checkpoint()  # so that the last alerts are counted
    times = [TimeRange(job.context.settings["watch-since"])]
    covers = await find_covers(job.sinks, checker.stored, (), times)
    covers.mention()
    if missing := sum(log.missing for log in covers.logs):
        logger.warning("%s missing, and so not checked; see `ctingest gaps`", counted(missing))
    else:
        covers.warn()
    return covers.fields


async def _show_sending(senders: list[Sender], nursery: trio.Nursery) -> None:
    with Progress("Sending alerts", 0) as progress:
        while nursery.child_tasks:
            progress.done = sum(sender.sent for sender in senders)
            progress.total = progress.done + sum(sender.waiting for sender in senders)
            await trio.sleep(0.02)


def _failure_of(senders: Iterable[Sender]) -> Error | None:
    return first_error(
        Error(
            f"{counted(sender.waiting, 'alert')} did not reach {sender.channel.name}: "
            f"{sender.problem}",
            remedy="nothing is lost, so run the same command again once it works",
        )
        for sender in senders
        if sender.problem
    )


def _print_outbox(path: Path, last: int, result: WatchResult) -> Report:
    """The alerts up to that number. They count as sent only once they have been written."""

    def bodies() -> Iterator[Body]:
        with reading(path) as file:
            yield from Alerts(file).all_queued(STDOUT, last)

    def mark_sent() -> None:
        with changing(path) as file:
            Alerts(file).mark_all_sent(STDOUT, last)

    lines = (line for body in bodies() for line in body["text"].split("\n"))
    result = replace(result, alerts=streamed(bodies()))
    return Report(result, lines, on_output=mark_sent, omit=["items"])


async def _test(context: Context) -> Report:
    settings, failures = context.settings, list[Error]()
    sample = notice("test", "This is a test of ctingest's alerts. Nothing has been found.", "")

    async def send(channel: Channel) -> None:
        try:
            await channel.send(sample, settings["notify-timeout"])
            logger.info("Sent a test to %s", channel.name)
        except NotSent as reason:
            cause = f"the test did not reach {channel.name}: {reason}"
            failures.append(Error(cause, remedy="check its --notify"))

    async with trio.open_nursery() as nursery:
        for channel in channels_of(context) if settings["notify"] else ():
            nursery.start_soon(send, channel)
    result = WatchResult([dict(sample)], undelivered=len(failures))
    lines = [] if settings["notify"] else [sample["text"]]
    return Report(result, lines, first_error(failures), omit=triage.ABOUT_A_CHECK)
