"""`ctingest read`: the table's rows, as a stream."""

import json
from collections.abc import Iterator
from dataclasses import dataclass

import pyarrow as pa

from ctingest import Context, Progress, Report, state_filters
from ctingest.jobs import open_job
from ctingest_shared.covers.time_range import TimeRange
from ctingest_sql import formats
from ctingest_sql.view import open_view


@dataclass(frozen=True)
class ReadResult:
    """The result as JSON. A `Client` gets the rows as an Arrow stream."""

    rows: Iterator[formats.Row]
    complete: bool
    covers_since: str | None
    filters: dict[str, object]


async def run(context: Context) -> Report[ReadResult]:
    settings = context.settings
    filters = state_filters(settings, ["log", "columns", "since", "until"])
    times = TimeRange(settings["since"], settings.get("until"))
    async with open_job(context) as job:
        view = await open_view(job, [job.log_url(text) for text in settings["log"]])
        names = view.choose(settings["columns"])
        if times:
            view.require(["seen"], "--since" if times.since else "--until")
        needed = list(dict.fromkeys([*names, "seen"])) if times else names
        tables = await view.scan(needed, times.has_date, Progress(""))
        (covers := await view.covers([times])).warn()
    batches = (b for rows in tables for b in times.filter(rows).select(names).to_batches())
    schema = formats.with_metadata(view.select(names), covers.fields)
    result = ReadResult(formats.records(batches), covers.complete, covers.covers_since, filters)
    return Report(
        result,
        map(json.dumps, result.rows),
        make_result=lambda: pa.RecordBatchReader.from_batches(schema, batches),
        on_output=covers.mention,
    )
