"""What a sink receives: some columns (`--columns`), of some rows (a plugin's filter)."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace

import pyarrow as pa

from ctingest._base.errors import UsageError
from ctingest._config.settings import Settings
from ctingest._contracts.columns import is_added_column
from ctingest._contracts.sink import Filter, columns_read_by
from ctingest._plugin.guard import Guard
from ctingest._plugin.manager import Plugins
from ctingest._sink.columns.known import KnownColumns
from ctingest._sink.columns.recipe import Recipe


@dataclass(frozen=True)
class Projection:
    schema: pa.Schema
    """The columns that the sink receives."""
    filter: Filter | None = None
    filter_guard: Guard = field(default_factory=Guard)
    is_chosen: bool = False
    """Whether the user chose the columns."""
    recipe: Recipe = field(default_factory=Recipe)
    optional: Sequence[str] = ()
    """The chosen columns that a sink need not have, if it exists."""

    @property
    def needs(self) -> list[str]:
        """The columns that it reads, some of which may be derived."""
        filtered = columns_read_by(self.filter) if self.filter else ()
        return list(dict.fromkeys([*self.schema.names, *filtered]))

    @property
    def filter_key(self) -> str:
        with self.filter_guard.calling("its filter"):
            return self.filter.key if self.filter else ""

    def into(self, stored: pa.Schema, known: KnownColumns, url: str) -> "Projection":
        """The projection for a table that exists, and so has its own columns."""
        own = known.of_table(stored)
        kept = [
            f for f in own if f.name in self.schema.names or not is_added_column(f, known.standard)
        ]
        schema = pa.schema(kept, own.metadata)
        differing = (set(schema.names) ^ set(self.schema.names)) - set(self.optional)
        if self.is_chosen and differing:
            sides = ("has", schema), ("lacks", self.schema)
            names = ((verb, [n for n in side.names if n in differing]) for verb, side in sides)
            details = ", and ".join(f"{verb} {', '.join(each)}" for verb, each in names if each)
            raise UsageError(
                f"--columns differs from the columns of {url}, which {details}",
                remedy="a table keeps its columns, so leave --columns out, or use a new table",
            )
        return replace(self, schema=schema)

    def lacking_in(self, stored: Collection[str]) -> list[str]:
        """Its optional columns that are not among those of a sink."""
        return [name for name in self.optional if name in self.schema.names and name not in stored]

    def without(self, names: Collection[str]) -> "Projection":
        kept = (field for field in self.schema if field.name not in names)
        return replace(self, schema=pa.schema(kept, self.schema.metadata))

    def fed_from(self, available: pa.Schema, known: KnownColumns, origin: str) -> "Projection":
        """The projection for rows with these columns. Raises `UsageError` if they are too few."""
        wanted = self.schema
        for name in self.needs[len(wanted) :]:
            if name not in available.names and name not in known.derived:
                raise UsageError(
                    f"the filter reads {name}, which {origin} lacks", remedy="leave the filter out"
                )
            wanted = wanted.append(
                available.field(name) if name in available.names else known.derived[name].field
            )
        (recipe := known.recipe(wanted, available, origin)).check()
        return replace(self, recipe=recipe)

    def __call__(self, rows: pa.Table) -> pa.Table:
        if not self.filter:
            return self.recipe(rows).select(self.schema.names)
        if set(columns_read_by(self.filter)) - set(rows.column_names):
            return self._filtered(self.recipe(rows), self.filter).select(self.schema.names)
        kept = self._filtered(rows, self.filter)
        return self.recipe(kept).select(self.schema.names) if len(kept) else kept

    def _filtered(self, rows: pa.Table, row_filter: Filter) -> pa.Table:
        with self.filter_guard.calling("its filter"):
            mask = row_filter(rows)
        try:
            return rows.filter(mask)
        except (pa.ArrowException, TypeError):
            expected = "an array with one boolean for each row"
            raise self.filter_guard.wrong_result("the filter", mask, expected) from None


def find_projection(
    plugins: Plugins, settings: Settings, known: KnownColumns, default: pa.Schema, origin: str
) -> Projection:
    """What the settings choose. `default` has the columns of `origin`, where the rows come from."""
    chosen = known.choose(settings["columns"], default, origin)
    optional = known.optional_in(settings["columns"])
    projection = Projection(chosen or default, is_chosen=bool(chosen), optional=optional)
    if offer := plugins.offer("filter", settings=settings):
        known.choose(
            [str(n) for n in columns_read_by(offer.value) if n not in default.names], default
        )
        return replace(projection, filter=offer.value, filter_guard=Guard(offer.plugin))
    return projection
