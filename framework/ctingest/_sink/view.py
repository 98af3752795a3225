"""Reading a whole table, with its derived columns."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial

import pyarrow as pa

from ctingest._base.errors import UsageError
from ctingest._base.progress import Progress
from ctingest._base.text import suggest
from ctingest._sink.columns.known import KnownColumns
from ctingest._sink.columns.recipe import Recipe
from ctingest._sink.covers.answer import Covers, find_covers
from ctingest._sink.covers.time_range import TimeRange, may_have_date
from ctingest._sink.handle import SinkHandle
from ctingest.coverage import IndexSet

__all__ = ["TableView", "TimeRange"]


class TableView:
    """One version of some logs of a table. `Job.view` creates it."""

    def __init__(
        self,
        table: SinkHandle,
        known: KnownColumns,
        stored: Mapping[str, IndexSet],
        logs: Collection[str],
    ) -> None:
        self._table, self._known, self._logs = table, known, logs
        self._snapshot = table.latest
        self._stored = {log: keys for log, keys in stored.items() if log in (logs or stored)}

    @cached_property
    def schema(self) -> pa.Schema:
        """The stored columns, and the derived ones that can be computed from them."""
        stored = self._table.columns
        derived = (
            derivation.field
            for name, derivation in self._known.derived.items()
            if name not in stored.names and self._known.recipe_for([name], stored)
        )
        return pa.schema(pa.field(field.name, field.type) for field in (*stored, *derived))

    def select(self, names: Iterable[str]) -> pa.Schema:
        """The schema of some of the columns."""
        return pa.schema(map(self.schema.field, names))

    def choose(self, texts: Sequence[str]) -> list[str]:
        """The columns that a value of `--columns` names, or else the stored ones."""
        chosen = self._known.choose(texts, self._table.columns) or self._table.columns
        self._recipe(chosen)
        return list(chosen.names)

    def require(self, names: Iterable[str], feature: str = "") -> None:
        """Raise a `UsageError` that says why, unless the view has these columns."""
        for name in (name for name in names if name not in self.schema.names):
            if name in self._known.derived:
                self._recipe(pa.schema([self._known.derived[name].field]))
            if name in self._known.standard.names:
                self._table.require_columns([name], feature or "the query")
            raise UsageError(f"there is no column {name}", remedy=suggest(name, self.schema.names))

    async def scan(
        self, names: Sequence[str], has_date: Callable[[str], bool], progress: Progress
    ) -> Iterable[pa.Table]:
        """Rows with those columns, in no order. It may skip each `seen_date` that is not wanted.

        They are read each time that the result is iterated, which may be after the job has ended.
        """
        (recipe := self._recipe(schema := self.select(names))).check()
        scan = partial(
            self._snapshot.scan,
            keys=self._stored if self._logs else None,
            columns=recipe.inputs,
            partitions=partial(may_have_date, has_date),
            progress=progress,
        )
        return _Computed(await self._table.call("read", scan), recipe, schema)

    async def covers(self, times: Sequence[TimeRange], logs: Collection[str] = ()) -> Covers:
        """What an answer from this view covers, if its question names these times and logs."""
        named = {*(self._logs or {*self._stored, *self._table.policy.floors}), *logs}
        return await find_covers([self._table], self._stored, named if logs else self._logs, times)

    @staticmethod
    async def covers_of(
        sinks: Sequence[SinkHandle],
        stored: Mapping[str, IndexSet],
        logs: Collection[str] = (),
        times: Sequence[TimeRange] = (),
    ) -> Covers:
        """Like `covers`, for a job's sinks and their last `coverage`. No `logs` means all."""
        return await find_covers(sinks, stored, logs, times)

    def _recipe(self, wanted: pa.Schema) -> Recipe:
        return self._known.recipe(wanted, self._table.columns, self._table.url)


@dataclass(frozen=True)
class _Computed:
    stored: Iterable[pa.Table]
    recipe: Recipe
    schema: pa.Schema

    def __iter__(self) -> Iterator[pa.Table]:
        for stored in self.stored:
            yield self.recipe(pa.table(stored)).select(self.schema.names).cast(self.schema)
