"""`ctingest watch`: check what the table holds, send the alerts, and exit."""

import logging
from collections.abc import Iterable, Iterator
from contextlib import closing
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import trio

from ctingest import Context, Error, Progress, Report, UsageError, counted, first_error, streamed
from ctingest.coverage import count_keys
from ctingest.jobs import Job, open_job
from ctingest_shared.covers.answer import find_covers
from ctingest_shared.covers.time_range import TimeRange
from ctingest_watch.alert import Body, notice
from ctingest_watch.checker import Checker, look_back
from ctingest_watch.delivery.channel import Channel, NotSent
from ctingest_watch.delivery.channels import channels_of
from ctingest_watch.delivery.sender import Sender, send_within
from ctingest_watch.delivery.stdout import STDOUT
from ctingest_watch.location import SCHEME, alerts_path
from ctingest_watch.results import WatchResult
from ctingest_watch.store.alerts import Alerts
from ctingest_watch.store.database import AlertsFile
from ctingest_watch.watcher import Watcher, open_watcher

logger = logging.getLogger("ctingest.watch")

_ABOUT_A_CHECK = ("silenced", "complete", "covers_since")


def run(context: Context) -> Report:
    settings = context.settings
    if settings["test"]:
        return trio.run(_test, context)
    if settings["list"] or settings["silenced"]:
        return _list(trio.run(_existing_path, context), silenced=settings["silenced"])
    if not settings["watchlist"]:
        raise UsageError("there is nothing to watch", remedy="give it --watchlist FILE")
    return trio.run(_watch, context)


async def _watch(context: Context) -> Report:
    async with open_job(context) as job:
        await _require_rows(job)
        async with open_watcher(job) as watcher:
            before = await trio.to_thread.run_sync(watcher.alerts.last_number)
            senders = [sender for sender in watcher.senders if sender.channel.id != STDOUT]
            async with trio.open_nursery() as nursery:
                for sender in senders:
                    nursery.start_soon(sender.run)
                covered = await _check(job, watcher)
                for sender in senders:
                    sender.finish(context.settings["retry-for"])
                await _show_sending(senders, nursery)
            last = await trio.to_thread.run_sync(watcher.alerts.last_number)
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
    bodies = (body for _, _, body in _listed(path, silenced=False, after=before))
    return Report(replace(result, alerts=streamed(bodies)), failure=_failure_of(senders))


async def _require_rows(job: Job) -> None:
    if job.sink.url.startswith(SCHEME):
        raise UsageError("with --no-table there are no rows to check", remedy="use `follow`")
    if not (await job.coverage() or await job.sink.exists()):
        remedy = "check --table, or use `ctingest follow --watchlist FILE --logs all`"
        raise Error(f"there is no table at {job.sink.url}", remedy=remedy)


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
        with closing(AlertsFile(path)) as file:
            yield from Alerts(file).all_queued(STDOUT, last)

    def mark_sent() -> None:
        with closing(AlertsFile(path)) as file:
            Alerts(file).mark_all_sent(STDOUT, last)

    lines = (body["text"] for body in bodies())
    return Report(replace(result, alerts=streamed(bodies())), lines, on_output=mark_sent)


async def _existing_path(context: Context) -> Path:
    async with open_job(context) as job:
        if not (path := await alerts_path(job)).exists():
            remedy = "check --table and --alerts, or add the follower's --no-table and --watchlist"
            raise Error(f"there is no alerts file at {path}", remedy=remedy)
        return path


def _list(path: Path, *, silenced: bool) -> Report:
    def lines() -> Iterator[str]:
        is_empty = True
        for found, state, body in _listed(path, silenced=silenced):
            is_empty, label = False, f"expected {body['silenced_by']}" if silenced else state
            yield f"{_time(found)[:19].replace('T', ' ')}  {label:7}  {body['text']}"
        if is_empty:
            logger.info("Nothing has been silenced" if silenced else "There has been no alert")

    rows = _listed(path, silenced=silenced)
    bodies = ({**body, "found": _time(found), "state": state} for found, state, body in rows)
    return Report(WatchResult(streamed(bodies)), lines(), omit=("undelivered", *_ABOUT_A_CHECK))


def _listed(path: Path, *, silenced: bool, after: int = 0) -> Iterator[tuple[float, str, Body]]:
    with closing(AlertsFile(path)) as file:
        yield from Alerts(file).listed(silenced=silenced, after=after)


def _time(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="seconds")


async def _test(context: Context) -> Report:
    settings, failures = context.settings, list[Error]()
    sample = notice("test", "This is a test of ctingest's alerts. Nothing has been found.", "")

    async def send(channel: Channel) -> None:
        try:
            await send_within(channel, sample, settings["notify-timeout"])
            logger.info("Sent a test to %s", channel.name)
        except NotSent as reason:
            cause = f"the test did not reach {channel.name}: {reason}"
            failures.append(Error(cause, remedy="check its --notify"))

    async with trio.open_nursery() as nursery:
        for channel in channels_of(settings) if settings["notify"] else ():
            nursery.start_soon(send, channel)
    result = WatchResult([sample.body], undelivered=len(failures))
    lines = [] if settings["notify"] else [sample.body["text"]]
    return Report(result, lines, first_error(failures), omit=_ABOUT_A_CHECK)
