"""`--columns` and `--match`: sending a sink less than the source gives."""

from dataclasses import dataclass

import pyarrow as pa

from ctingest._base.errors import UsageError
from ctingest._config.settings import suggest
from ctingest._plugin.command import Context
from ctingest._plugin.protocols import PARTITION_BY, Filter, Route

KEY = ("source_url", "cert_index")


@dataclass(frozen=True)
class Projection:
    schema: pa.Schema
    """What the sink receives."""
    filter: Filter | None = None

    @property
    def needs(self) -> list[str]:
        return list(
            dict.fromkeys([*self.schema.names, *([self.filter.column] if self.filter else [])])
        )

    def __call__(self, rows: pa.Table) -> pa.Table:
        thin = rows.select(self.schema.names)
        return thin.filter(self.filter(rows)) if self.filter else thin


def find_thinning(context: Context, route: Route, schema: pa.Schema) -> Projection:
    settings = context.settings
    if not context.thins:
        return Projection(schema)
    offer = context.plugins.offer("filter", settings=settings)
    named = [
        name.strip().lower()
        for text in settings["columns"]
        for name in text.split(",")
        if name.strip()
    ]
    if (offer or named) and (route.main != settings["sink"] or route.staging):
        raise UsageError(
            "--columns and --match thin what a --sink receives; add one, without staging"
        )
    for name in [*named, *([offer.value.column] if offer else [])]:
        if name not in schema.names:
            raise UsageError(f"there is no column {name}; {suggest(name, schema.names)}")
    if named:
        kept = [field for field in schema if field.name in (*KEY, *named)]
        is_partitioned = (schema.metadata or {}).get(PARTITION_BY, b"").decode() in named
        schema = pa.schema(kept, schema.metadata if is_partitioned else None)
    return Projection(schema, offer.value if offer else None)
