"""`watch --list`, `--silenced`, `--ack` and `--reopen`."""

import logging
import re
from collections.abc import Iterator, Sequence
from datetime import datetime
from pathlib import Path

from trio import to_thread

from ctingest import Context, Report, Settings, counted, streamed
from ctingest.jobs import open_job
from ctingest_watch.location import alerts_path
from ctingest_watch.messages.alert import SHORT_ID, time_text
from ctingest_watch.results import WatchResult
from ctingest_watch.store.database import changing, reading, require_file
from ctingest_watch.store.triage import Listed, Selection, Status, Triage

logger = logging.getLogger("ctingest.watch")

ABOUT_A_CHECK = ("silenced", "complete", "covers_since", "items")
"""The keys of the result that only a check of the table has."""

_WHEN_EMPTY = {
    "all": "There has been no alert",
    "open": "No alert is open",
    "silenced": "Nothing has been silenced",
}


async def run(context: Context, since: datetime | None) -> Report:
    settings = context.settings
    async with open_job(context) as job:
        require_file(path := await alerts_path(job))
    if settings["ack"] or settings["reopen"]:
        return await to_thread.run_sync(_change, path, settings, since)
    status: Status = "silenced" if settings["silenced"] else "open" if settings["open"] else "all"
    selection = Selection(status, since)

    def lines() -> Iterator[str]:
        line = None
        for line in map(_line, listed(path, selection)):
            yield line
        if line is None:
            logger.info("%s%s", _WHEN_EMPTY[status], " since then" if since else "")

    return _report(listed(path, selection), lines())


def listed(path: Path, selection: Selection, after: int = 0) -> Iterator[Listed]:
    with reading(path) as file:
        yield from Triage(file).listed(selection, after)


def _change(path: Path, settings: Settings, since: datetime | None) -> Report:
    with changing(path) as file:
        triage = Triage(file)
        if settings["ack"]:
            ids = triage.acknowledge(_ids_in(settings["ack"]), settings["note"], since)
        else:
            ids = triage.reopen(_ids_in(settings["reopen"]), since)
        left = triage.count_open()
    done = f"{'Acknowledged' if settings['ack'] else 'Reopened'} {counted(len(ids), 'alert')}"
    changed = set(ids)
    alerts = (each for each in listed(path, Selection()) if each.body["id"] in changed)
    return _report(alerts, iter([f"{done}; {left:,} {'is' if left == 1 else 'are'} open"]))


def _ids_in(texts: Sequence[str]) -> list[str]:
    """Several may have been pasted as one word."""
    return [word for text in texts for word in re.findall(r"[^\s,]+", text) or [text]]


def _report(alerts: Iterator[Listed], lines: Iterator[str]) -> Report:
    bodies = streamed(each.as_json() for each in alerts)
    return Report(WatchResult(bodies), lines, omit=("undelivered", *ABOUT_A_CHECK))


def _line(alert: Listed) -> str:
    body, label, after = alert.body, alert.state, ""
    if alert.state == "silenced":
        label = (
            "excluded" if body["silenced_by"] == "exclusion" else f"expected {body['silenced_by']}"
        )
        after = body.get("silenced_rule", "")
    elif alert.acknowledged:
        label, after = "acked", alert.note or ""
    found = time_text(alert.found)[:19].replace("T", " ")
    return f"{found}  {body['id'][:SHORT_ID]}  {label:7}  {body['text']}" + (
        after and f"  [{after}]"
    )
