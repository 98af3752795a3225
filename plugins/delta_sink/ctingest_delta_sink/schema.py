"""Whether a table can hold the source's rows."""

from collections.abc import Collection, Sequence

import pyarrow as pa
from deltalake import Schema

from ctingest import PARTITION_BY
from ctingest_delta_sink import KEY


def partitions_of(source: pa.Schema, columns: Collection[str] | None = None) -> list[str]:
    """The partition columns that a source's schema asks for, in a table with those columns."""
    column = (source.metadata or {}).get(PARTITION_BY, b"").decode()
    return [column] if column and (columns is None or column in columns) else []


def differences(schema: Schema, partitions: Sequence[str], source: pa.Schema) -> list[str]:
    """Why a table cannot hold the source's rows. It may have any columns besides the key."""
    expected, actual = _types(Schema.from_arrow(source)), _types(schema)
    found = [f"{name} is missing" for name in KEY if name not in actual]
    found += [
        f"{name} is {actual[name]}, not {kind}"
        for name, kind in expected.items()
        if actual.get(name, kind) != kind and (actual[name], kind) != ("string", "binary")
    ]
    if list(partitions) != (wanted := partitions_of(source, actual)):
        named = (", ".join(columns) or "nothing" for columns in (partitions, wanted))
        found.append("it is partitioned by {}, not {}".format(*named))
    return found


def _types(schema: Schema) -> dict[str, str]:
    def name(kind: object) -> str:
        element = getattr(kind, "element_type", None)
        return f"array of {name(element)}" if element else str(getattr(kind, "type", kind))

    return {field.name: name(field.type) for field in schema.fields}
