"""`ctingest read`: the table's rows, as a stream."""

import json

import pyarrow as pa
import trio

from ctingest import Context, Progress, Report, state_filters
from ctingest.jobs import TimeRange, open_job
from ctingest_sql import formats


def run(context: Context) -> Report:
    filters = state_filters(context.settings, ["log", "columns", "since", "until"])
    return trio.run(_open, context, filters)


async def _open(context: Context, filters: dict[str, object]) -> Report:
    settings = context.settings
    times = TimeRange(settings["since"], settings.get("until"))
    async with open_job(context) as job:
        view = await job.view([job.log_url(text) for text in settings["log"]])
        names = view.choose(settings["columns"])
        if times:
            view.require(["seen"], "--since" if times.since else "--until")
        needed = list(dict.fromkeys([*names, "seen"])) if times else names
        tables = await view.scan(needed, times.has_date, Progress(""))
        (covers := await view.covers([times])).warn()
    batches = (b for rows in tables for b in times.filter(rows).select(names).to_batches())
    schema = formats.with_metadata(view.select(names), covers.fields)
    rows = formats.records(batches)
    return Report(
        {"rows": rows, **covers.fields, "filters": filters},
        map(json.dumps, rows),
        make_result=lambda: pa.RecordBatchReader.from_batches(schema, batches),
        on_output=covers.mention,
    )
