"""Whether a table can hold the source's rows, and giving rows the table's own types."""

import base64
import binascii
from collections.abc import Sequence

import pyarrow as pa
import pyarrow.compute as pc
from deltalake import DeltaTable, Schema

from ctingest import PARTITION_BY, Error

# Plain appends honour these, or they ask nothing of a writer that only appends.
_HARMLESS_FEATURES = {"appendOnly", "changeDataFeed", "invariants", "checkConstraints"}
_HARMLESS_FEATURES |= {"generatedColumns", "timestampNtz"}
_HARMLESS_READER_FEATURES = {"timestampNtz", "vacuumProtocolCheck", "v2Checkpoint"}
_RULES = ("delta.invariants", "delta.generationExpression", "delta.constraints.")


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


def unsupported_reader_features(table: DeltaTable) -> list[str]:
    """The features that the table requires of readers, and that would make us misread its rows."""
    protocol = table.protocol()
    needed = sorted(set(protocol.reader_features or ()) - _HARMLESS_READER_FEATURES)
    return [*needed, "columnMapping"] if protocol.min_reader_version == 2 else needed


def unsupported_writer_features(table: DeltaTable) -> list[str]:
    """The features that the table requires of writers, and that our appends would violate."""
    protocol = table.protocol()
    needed = sorted(set(protocol.writer_features or ()) - _HARMLESS_FEATURES)
    if protocol.min_writer_version in (5, 6):
        needed.append("columnMapping")
    keys = [*table.metadata().configuration]
    keys += [key for field in table.schema().fields for key in field.metadata]
    return needed + [key for key in keys if key.startswith(_RULES)]


def conform(rows: pa.Table, schema: pa.Schema) -> pa.Table:
    """The rows with the schema's columns and types. Dictionaries stay: Parquet has them anyway."""
    columns = [_convert(rows[field.name], field) for field in schema]
    fields = [field.with_type(column.type) for field, column in zip(schema, columns, strict=True)]
    return pa.Table.from_arrays(columns, schema=pa.schema(fields))


def decode_base64(rows: pa.Table, source: pa.Schema) -> pa.Table:
    """Decode the binary columns that a table stores as base64. Invalid text stays as it is."""

    def decode(text: str | None) -> bytes | None:
        try:
            return None if text is None else base64.b64decode(text, validate=True)
        except ValueError:
            return str(text).encode()

    for position, field in enumerate(rows.schema):
        if (field.type, source.field(field.name).type) == (pa.string(), pa.binary()):
            values = pa.array(map(decode, rows[field.name].to_pylist()), pa.binary())
            rows = rows.set_column(position, field.name, values)
    return rows


def with_source_url(rows: pa.Table, url: str) -> pa.Table:
    """Rows of one log, under the given spelling of its URL."""
    if pc.all(pc.equal(rows["source_url"], url)).as_py():
        return rows
    position = rows.schema.get_field_index("source_url")
    return rows.set_column(position, rows.field(position), pa.repeat(url, len(rows)))


def _convert(column: pa.ChunkedArray, field: pa.Field) -> pa.ChunkedArray:
    if column.null_count and not field.nullable:
        raise Error(
            f"{field.name} is null in some rows, which the table forbids",
            remedy="correct those rows, or make the column nullable",
        )
    inner = column.type.value_type if pa.types.is_list(column.type) else column.type
    if pa.types.is_dictionary(inner):
        return column
    recode = {(pa.binary(), pa.string()): _to_base64, (pa.string(), pa.binary()): _from_base64}.get(
        (column.type, field.type)
    )
    if recode is None:
        return column.cast(field.type)
    values = [None if value is None else recode(value) for value in column.to_pylist()]
    return pa.chunked_array([pa.array(values, field.type)])


def _to_base64(value: bytes) -> bytes:
    return base64.b64encode(value)


def _from_base64(value: bytes) -> bytes:
    try:
        return base64.b64decode(value, validate=True)
    except (binascii.Error, ValueError):
        raise Error(
            "a row has text that is not base64 where bytes belong", remedy="correct that row"
        ) from None


def _types(schema: Schema) -> dict[str, str]:
    def name(kind: object) -> str:
        element = getattr(kind, "element_type", None)
        return f"array of {name(element)}" if element else str(getattr(kind, "type", kind))

    return {field.name: name(field.type) for field in schema.fields}
