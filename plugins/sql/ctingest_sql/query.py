"""`ctingest sql`: run a query on the table."""

import logging
import re
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack, contextmanager
from contextvars import copy_context
from dataclasses import dataclass
from functools import cache, partial
from itertools import chain
from typing import TypeVar

import duckdb
import pyarrow as pa
import trio

from ctingest import Context, Error, Progress, Report, Settings, UsageError, state_filters
from ctingest.jobs import open_job, run_interruptible
from ctingest_shared.covers.answer import Covers
from ctingest_shared.duckdb import out_of_space, scratch_database
from ctingest_sql import formats
from ctingest_sql.aggregates import AGGREGATES, quoted
from ctingest_sql.planning import Needs, find_needs
from ctingest_sql.stream import Stream
from ctingest_sql.view import TableView, open_view

logger = logging.getLogger("ctingest")

T = TypeVar("T")

_MEMORY_LIMIT = "500MB"
# Few, as DuckDB cannot limit a batch by its bytes.
_BATCH_ROWS = 256
_SECONDS_BETWEEN_CHECKS = 0.1
_FORMATS = {"csv": formats.as_csv, "jsonl": formats.as_jsonl}
# DuckDB exports these types to Arrow as raw bytes, or with part of the value lost.
_NOT_IN_ARROW = re.compile(r"\b(UHUGEINT|BIGNUM|BIT|TIME WITH TIME ZONE)\b")
_WRONG_QUERY = (duckdb.ParserException, duckdb.BinderException, duckdb.CatalogException)


@dataclass(frozen=True)
class SqlResult:
    """The result as JSON. A `Client` gets the same as an Arrow table."""

    columns: list[str]
    rows: Iterator[formats.Row]
    complete: bool
    covers_since: str | None


def run(context: Context, *, query: str, format: str) -> Report[SqlResult]:
    if re.search("[\\ud800-\\udfff]", query):
        raise UsageError("the query is not valid UTF-8", remedy="type or save it as UTF-8")
    execution, progress = _Execution(query), Progress("Querying", 0)
    try:
        covers = trio.run(_prepare, context, execution, progress)
        with progress:
            execution.interruptibly(execution.start)
    except BaseException:
        execution.close()
        raise
    rows = formats.records(execution.batches())
    result = SqlResult(execution.schema.names, rows, covers.complete, covers.covers_since)

    def as_arrow() -> pa.Table:
        schema = formats.with_metadata(execution.schema, covers.fields)
        return pa.Table.from_batches(execution.batches(), schema)

    return Report(
        result,
        _FORMATS.get(format, formats.as_table)(result.columns, result.rows),
        as_json=format == "json",
        make_result=partial(execution.interruptibly, as_arrow),
        on_output=covers.mention,
        close=execution.close,
    )


async def _prepare(context: Context, execution: "_Execution", progress: Progress) -> Covers:
    patterns = _patterns(context.settings)
    async with open_job(context) as job:
        needs = execution.plan(view := await open_view(job))
        if patterns:
            # Other queries need not wait for the search to be imported.
            from ctingest_sql.matching import open_matching_view

            view = await open_matching_view(job, patterns)
        await execution.bind(view, needs, progress)
        (covers := await view.covers(needs.times, needs.logs)).warn()
        return covers


def _patterns(settings: Settings) -> str | None:
    """A `match` that was not given to this very command is meant for a `--sink`."""
    if not settings["match"]:
        return None
    if settings.is_flag("match"):
        state_filters(settings, ["match"])
        return str(settings["match"])
    logger.info("The setting match is for a --sink; only the flag --match narrows a query")
    return None


class _Execution:
    """One query in its own database. The result can be read once."""

    def __init__(self, text: str) -> None:
        self.schema = pa.schema([])
        self._text, self._resources = text, ExitStack()
        self._db = self._resources.enter_context(scratch_database(_MEMORY_LIMIT))
        self._stream = Stream(self.schema)
        self._batches: Iterator[pa.RecordBatch] = iter(())
        # Without external access, a query can read or write no file and load no extension.
        self._db.execute("SET TimeZone = 'UTC'; SET enable_external_access = false")
        # So that now() is the same when the query is planned and when it runs.
        self._db.begin()

    def plan(self, view: TableView) -> Needs:
        """Define `ct` and its aggregates with no rows, and check the query against them."""
        self._db.register("stored", Stream(view.schema))
        self._db.execute("CREATE TEMPORARY VIEW ct AS FROM stored")
        columns = view.schema.names
        with self._translating_errors(view):
            for name, aggregate in AGGREGATES.items():
                if set(aggregate.needs) <= set(columns):
                    self._db.execute(f"CREATE TEMPORARY VIEW {name} AS {aggregate.query(columns)}")
            statements = self._db.extract_statements(self._text)
            if [each.type for each in statements] != [duckdb.StatementType.SELECT]:
                remedy = "give one SELECT statement, and list a PIVOT's values with IN"
                raise UsageError("sql runs one query, which only reads", remedy=remedy)
            return find_needs(self._db, self._text)

    async def bind(self, view: TableView, needs: Needs, progress: Progress) -> None:
        """Make `ct` a view that reads only what the query needs."""
        if needs.has_aggregate:
            # Each thread holds a share of all the rows at once, and more threads get larger shares.
            self._db.execute("SET threads = 1")
        self._db.execute("SET lock_configuration = true")
        types = self._db.table("ct").types
        # A query that only counts rows names no column, but one must still be read.
        names = [name for name in view.schema.names if name in needs.columns] or ["cert_index"]
        self._stream = Stream(
            view.select(names), await view.scan(names, cache(needs.has_date), progress)
        )
        self._db.register("stored", self._stream)
        # If the plan was misread, the query fails, and does not run on wrong values.
        columns = (
            quoted(name) if name in names else f"error('it was not read')::{kind} AS {quoted(name)}"
            for name, kind in zip(view.schema.names, types, strict=True)
        )
        self._db.execute(
            f"CREATE OR REPLACE TEMPORARY VIEW ct AS SELECT {', '.join(columns)} FROM stored"
        )

    def start(self) -> None:
        """Run the query up to its first rows, which for most queries is all the work."""
        with self._translating_errors():
            result = self._db.sql(self._text)
            names = _distinct(result.columns)
            casts = ["::VARCHAR" if _NOT_IN_ARROW.search(str(k)) else "" for k in result.types]
            if any(casts):
                result = result.project(", ".join(f"#{n}{c}" for n, c in enumerate(casts, 1)))
            reader = result.to_arrow_reader(_BATCH_ROWS)
            self.schema = pa.schema(zip(names, reader.schema.types, strict=True))
            first = next(rest := iter(reader), None)
        self._batches = chain([] if first is None else [first], rest)

    def batches(self) -> Iterator[pa.RecordBatch]:
        with self._translating_errors():
            for batch in self._batches:
                yield pa.RecordBatch.from_arrays(batch.columns, schema=self.schema)

    def interruptibly(self, work: Callable[[], T]) -> T:
        def run(check_cancelled: Callable[[], None]) -> T:
            with ThreadPoolExecutor(1) as thread:
                future = thread.submit(copy_context().run, work)
                while wait([future], _SECONDS_BETWEEN_CHECKS).not_done:
                    try:
                        check_cancelled()
                    except Error as error:
                        self._stream.error = error
                        self._db.interrupt()
                return future.result()

        return run_interruptible(run)

    def close(self) -> None:
        self._resources.close()

    @contextmanager
    def _translating_errors(self, view: TableView | None = None) -> Iterator[None]:
        try:
            with out_of_space("the query", "select fewer rows or columns, or smaller groups"):
                yield
        except (duckdb.Error, pa.ArrowException, OSError) as error:
            if self._stream.error:
                raise self._stream.error from None
            # The rest repeats the query, with a mark under the mistake.
            text = " ".join(str(error).partition("\n\nLINE ")[0].split())
            if view and (column := re.search(r'column "(\w+)" not found', text)):
                view.require([column[1].lower()])
            table = re.search(r"Table with name (\w+) does not exist", text)
            if view and table and (name := table[1].lower()) in AGGREGATES:
                view.require_all(AGGREGATES[name].needs, f"the view {name}")
            kind = UsageError if isinstance(error, _WRONG_QUERY) else Error
            raise kind(text, remedy="correct the query") from None


def _distinct(names: list[str]) -> list[str]:
    """A row is an object, so a name that is repeated gets a suffix."""
    found: list[str] = []
    for name in names:
        if name in found:
            while name in found or name in names:
                name += "_"
        found.append(name)
    return found
