"""Sending a sink only some columns (`--columns`) and some rows (a plugin's filter)."""

from dataclasses import dataclass, field

import pyarrow as pa

from ctingest._base.errors import UsageError
from ctingest._base.text import suggest
from ctingest._plugin.command import Context
from ctingest._plugin.guard import Guard
from ctingest._plugin.protocols import PARTITION_BY, Filter, Route
from ctingest._plugin.resolve import KEY_COLUMNS


@dataclass(frozen=True)
class Projection:
    schema: pa.Schema
    """The columns that the sink receives."""
    filter: Filter | None = None
    filter_guard: Guard = field(default_factory=Guard)

    @property
    def needs(self) -> list[str]:
        """The columns that it reads."""
        names: list[str] = self.schema.names
        if self.filter and self.filter.column not in names:
            return [*names, self.filter.column]
        return names

    @property
    def filter_key(self) -> str:
        with self.filter_guard.calling("its filter"):
            return self.filter.key if self.filter else ""

    def __call__(self, rows: pa.Table) -> pa.Table:
        projected = rows.select(self.schema.names)
        if not self.filter:
            return projected
        with self.filter_guard.calling("its filter"):
            mask = self.filter(rows)
        try:
            return projected.filter(mask)
        except (pa.ArrowException, TypeError):
            expected = "an array with one boolean for each row"
            raise self.filter_guard.wrong_result("the filter", mask, expected) from None


def find_projection(context: Context, route: Route, schema: pa.Schema) -> Projection:
    settings = context.settings
    if not context.thins:
        return Projection(schema)
    offer = context.plugins.offer("filter", settings=settings)
    parts = (part.strip().lower() for text in settings["columns"] for part in text.split(","))
    named = [part for part in parts if part]
    if (offer or named) and (route.main != settings["sink"] or route.staging):
        what = "--columns" if named else "a filter"
        raise UsageError(
            f"{what} only applies to what a --sink receives", remedy="add one, without staging"
        )
    for name in [*named, offer.value.column] if offer else named:
        if name not in schema.names:
            raise UsageError(f"there is no column {name}", remedy=suggest(str(name), schema.names))
    if named:
        kept = [column for column in schema if column.name in (*KEY_COLUMNS, *named)]
        is_partitioned = (schema.metadata or {}).get(PARTITION_BY, b"").decode() in named
        schema = pa.schema(kept, schema.metadata if is_partitioned else None)
    return Projection(schema, offer.value, Guard(offer.plugin)) if offer else Projection(schema)
