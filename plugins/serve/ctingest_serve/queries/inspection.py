"""One certificate, and the state of the logs."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace

from ctingest import Context
from ctingest.commands import status
from ctingest.results import StatusResult
from ctingest_search.results import ShowResult
from ctingest_search.show.finding import NotStored
from ctingest_search.snapshot import SearchSnapshot
from ctingest_serve.errors import NotFound

Show = Callable[[SearchSnapshot], Awaitable[ShowResult]]


async def certificate(show: Show, snapshot: SearchSnapshot) -> ShowResult:
    # The source is asked for the certificate if the table does not store it.
    context = _impatient(snapshot.job.context)
    source = context.plugins.require("source", settings=context.settings).value
    try:
        return await show(replace(snapshot, job=replace(snapshot.job, source=source)))
    except NotStored as error:
        remedy = "check the address, or look for gaps on the page of the logs"
        raise NotFound(error.cause, remedy=remedy) from None


async def logs(snapshot: SearchSnapshot) -> StatusResult:
    """It opens a job of its own, since a connection remembers the logs' heads and failures."""
    has_dates = "seen_date" in snapshot.job.main.columns.names
    # The report's failure is not raised, since each log has its own error in the result.
    return (await status(_impatient(snapshot.job.context), daily=has_dates)).data


async def slow_logs(urls: Sequence[str], seconds: float, snapshot: SearchSnapshot) -> StatusResult:
    """Ask some logs again, and give each that long to answer."""
    context = snapshot.job.context.with_settings({"log": urls, "retry-for": seconds})
    return (await status(context, daily=False)).data


def _impatient(context: Context) -> Context:
    """Someone is waiting, so a log that fails is soon given up."""
    return context.with_settings({"retry-for": 1.0})
