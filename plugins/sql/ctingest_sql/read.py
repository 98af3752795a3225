"""`ctingest read`: the table's rows, as a stream."""

import json
from collections.abc import Iterable, Iterator
from functools import reduce

import pyarrow as pa
import pyarrow.compute as pc
import trio

from ctingest import Context, Progress, Report, Settings, state_filters
from ctingest.jobs import open_job
from ctingest_sql import formats

_TIME_FILTERS = {"since": pc.greater_equal, "until": pc.less}


def run(context: Context) -> Report:
    filters = state_filters(context.settings, ["log", "columns", "since", "until"])
    schema, batches, is_complete = trio.run(_open, context)
    rows = formats.records(batches)
    return Report(
        {"rows": rows, "complete": is_complete, "filters": filters},
        map(json.dumps, rows),
        make_result=lambda: pa.RecordBatchReader.from_batches(schema, batches),
    )


async def _open(context: Context) -> tuple[pa.Schema, Iterator[pa.RecordBatch], bool]:
    settings = context.settings
    since, until = (settings.get(name) for name in _TIME_FILTERS)

    def has_date(date: str) -> bool:
        return not ((since and date < str(since.date())) or (until and date > str(until.date())))

    async with open_job(context) as job:
        view = await job.view([job.log_url(text) for text in settings["log"]])
        names = view.choose(settings["columns"])
        if since or until:
            view.require(["seen"], "--since" if since else "--until")
        needed = list(dict.fromkeys([*names, "seen"])) if since or until else names
        rows = await view.scan(needed, has_date, Progress(""))
        return view.select(names), _filtered(rows, names, settings), view.report_coverage()


def _filtered(
    tables: Iterable[pa.Table], names: list[str], settings: Settings
) -> Iterator[pa.RecordBatch]:
    for rows in tables:
        limits = ((compare, settings.get(name)) for name, compare in _TIME_FILTERS.items())
        masks = [
            compare(rows["seen"].cast(pa.int64()), round(time.timestamp() * 1e6))
            for compare, time in limits
            if time
        ]
        yield from (
            (rows.filter(reduce(pc.and_, masks)) if masks else rows).select(names).to_batches()
        )
