"""Whether a table can hold the source's rows."""

from collections.abc import Sequence

import pyarrow as pa
from deltalake import Schema

from ctingest import PARTITION_BY


def partitions_of(source: pa.Schema) -> list[str]:
    """The partition columns that a source's schema asks for."""
    column = (source.metadata or {}).get(PARTITION_BY)
    return [column.decode()] if column else []


def differences(schema: Schema, partitions: Sequence[str], source: pa.Schema) -> list[str]:
    """How the table's columns differ from the source's, beyond nullability and base64."""
    expected, actual = _types(Schema.from_arrow(source)), _types(schema)
    found = [f"{name} is missing" for name in expected if name not in actual]
    found += [f"{name} is extra" for name in actual if name not in expected]
    found += [
        f"{name} is {actual[name]}, not {kind}"
        for name, kind in expected.items()
        if actual.get(name, kind) != kind and (actual[name], kind) != ("string", "binary")
    ]
    if not found:
        moved = [name for name, other in zip(actual, expected, strict=True) if name != other]
        if moved:
            found.append(f"{', '.join(moved)} are in another order")
    if list(partitions) != (wanted := partitions_of(source)):
        named = (", ".join(columns) or "nothing" for columns in (partitions, wanted))
        found.append("it is partitioned by {}, not {}".format(*named))
    return found


def _types(schema: Schema) -> dict[str, str]:
    def name(kind: object) -> str:
        element = getattr(kind, "element_type", None)
        return f"array of {name(element)}" if element else str(getattr(kind, "type", kind))

    return {field.name: name(field.type) for field in schema.fields}
