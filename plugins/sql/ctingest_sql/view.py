"""Reading a whole table, with its derived columns."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial

import pyarrow as pa

from ctingest import Error, Filter, Progress, Snapshot, UsageError, suggest
from ctingest.coverage import Keys
from ctingest.jobs import Job, Recipe, SinkHandle
from ctingest_shared.covers.answer import Covers, find_covers
from ctingest_shared.covers.time_range import TimeRange, may_have_date


@dataclass(frozen=True)
class Selection:
    """The rows to read, as `Snapshot.scan` takes them. None leaves out no row."""

    keys: Keys | None = None
    where: Filter | None = None


class TableView:
    """One version of some logs of a table. `open_view` creates it."""

    def __init__(
        self,
        table: SinkHandle,
        snapshot: Snapshot,
        stored: Keys,
        logs: Collection[str],
        selection: Selection,
    ) -> None:
        self._table, self._known, self._logs = table, table.known, logs
        self._snapshot, self._stored, self._selection = snapshot, stored, selection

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
        stored = self._table.columns
        chosen = self._known.choose(texts, stored, self._table.url) or stored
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

    def require_all(self, names: Iterable[str], feature: str) -> None:
        """Raise a `UsageError` that names each of these columns that the view lacks."""
        self._table.require_columns([n for n in names if n not in self.schema.names], feature)

    async def scan(
        self, names: Sequence[str], has_date: Callable[[str], bool], progress: Progress
    ) -> Iterable[pa.Table]:
        """Rows with those columns, in no order. It may skip each `seen_date` that is not wanted.

        They are read each time that the result is iterated, which may be after the job has ended.
        """
        (recipe := self._recipe(schema := self.select(names))).check()
        scan = partial(
            self._snapshot.scan,
            keys=self._selection.keys,
            where=self._selection.where,
            columns=recipe.inputs,
            partitions=partial(may_have_date, has_date),
            progress=progress,
        )
        return _Computed(await self._table.call("read", scan), recipe, schema)

    async def covers(self, times: Sequence[TimeRange], logs: Collection[str] = ()) -> Covers:
        """What an answer from this view covers, if its question names these times and logs."""
        named = {*(self._logs or {*self._stored, *self._table.policy.floors}), *logs}
        return await find_covers([self._table], self._stored, named if logs else self._logs, times)

    def _recipe(self, wanted: pa.Schema) -> Recipe:
        return self._known.recipe(wanted, self._table.columns, self._table.url)


async def open_view(job: Job, logs: Sequence[str] = ()) -> TableView:
    """The main table, at any `--at-version`. It has to exist."""
    await job.apply_version()
    (table := job.main).require_table("a query")
    stored = await table.coverage()
    if not (stored or await table.exists()):
        raise Error(f"there is no table at {table.url}", remedy="check --table")
    if unknown := [log for log in logs if log not in {*stored, *table.policy.floors}]:
        raise Error(f"{table.url} has no rows of {unknown[0]}", remedy="check --log")
    stored = {log: keys for log, keys in stored.items() if log in (logs or stored)}
    return TableView(table, table.latest, stored, logs, Selection(stored if logs else None))


@dataclass(frozen=True)
class _Computed:
    stored: Iterable[pa.Table]
    recipe: Recipe
    schema: pa.Schema

    def __iter__(self) -> Iterator[pa.Table]:
        for stored in filter(len, self.stored):
            yield self.recipe(pa.table(stored)).select(self.schema.names).cast(self.schema)
