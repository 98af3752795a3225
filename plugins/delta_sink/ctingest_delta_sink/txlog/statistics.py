"""The two forms that a checkpoint can give a file's statistics: JSON text, and a struct."""

import json
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import msgspec
import pyarrow as pa
import pyarrow.compute as pc
from deltalake import Schema

PARSED = "stats_parsed"

_AS_JSON, _AS_STRUCT = "delta.checkpoint.writeStatsAsJson", "delta.checkpoint.writeStatsAsStruct"
_ENCODER = msgspec.json.Encoder(decimal_format="number")


def with_json_statistics(adds: pa.StructArray, int96_columns: Collection[str]) -> pa.StructArray:
    """A checkpoint's add actions, with `stats` filled in where there was only a struct."""
    fields = _fields_of(adds)
    parsed, texts = fields.pop(PARSED, None), fields.get("stats", pa.nulls(len(adds), pa.string()))
    if parsed is not None and texts.null_count:
        values = _with_text_times(parsed, f"add.{PARSED}", int96_columns).to_pylist()
        encoded = [value and _ENCODER.encode(_without_nulls(value)) for value in values]
        fields["stats"] = pc.coalesce(texts.cast(pa.string()), pa.array(encoded, pa.string()))
    return _struct_of(fields, adds)


@dataclass(frozen=True)
class StatisticsFormat:
    """The forms that a table's properties ask of its checkpoints."""

    has_json: bool
    """Whether they are written as JSON."""
    parsed_types: Mapping[str, pa.DataType]
    """The structs that an add action gains, by their names."""

    @classmethod
    def of(cls, metadata: Mapping[str, Any]) -> "StatisticsFormat":
        """From the fields of a `metaData` action."""
        properties, types = metadata.get("configuration") or {}, {}
        if properties.get(_AS_STRUCT, "false").lower() == "true":
            schema = pa.schema(Schema.from_json(metadata["schemaString"]).to_arrow())
            partitions = metadata["partitionColumns"]
            if partitions:
                types["partitionValues_parsed"] = pa.struct(
                    {name: schema.field(name).type for name in partitions}
                )
            stored = [column for column in schema if column.name not in partitions]
            bounds = _bounds_type(stored)
            types[PARSED] = pa.struct(
                {
                    "numRecords": pa.int64(),
                    "minValues": bounds,
                    "maxValues": bounds,
                    "nullCount": _counts_type(stored),
                }
            )
        return cls(properties.get(_AS_JSON, "true").lower() != "false", types)

    def schema(self, actions: pa.Schema) -> pa.Schema:
        """The schema that `apply` gives to batches of this one."""
        return self.apply(pa.RecordBatch.from_pylist([], actions)).schema

    def apply(self, actions: pa.RecordBatch) -> pa.RecordBatch:
        """Convert rows of a checkpoint, whose statistics are JSON."""
        fields = _fields_of(actions["add"])
        for name, kind in self.parsed_types.items():
            if name == PARSED:
                values = [json.loads(text or "null") for text in fields["stats"].to_pylist()]
            else:
                values = fields["partitionValues"].to_pylist(maps_as_pydicts="lossy")
            fields[name] = _parse(values, kind)
        if not self.has_json:
            del fields["stats"]
        position = actions.schema.get_field_index("add")
        return actions.set_column(position, "add", _struct_of(fields, actions["add"]))


def _fields_of(array: pa.StructArray) -> dict[str, pa.Array]:
    return dict(zip(array.type.names, array.flatten(), strict=True))


def _struct_of(fields: Mapping[str, pa.Array], like: pa.Array) -> pa.StructArray:
    return pa.StructArray.from_arrays(list(fields.values()), list(fields), mask=like.is_null())


def _with_text_times(array: pa.Array, path: str, int96_columns: Collection[str]) -> pa.Array:
    """Spark writes a time in UTC as Parquet's INT96, which Arrow reads with no zone."""
    if pa.types.is_struct(array.type):
        fields = {
            name: _with_text_times(field, f"{path}.{name}", int96_columns)
            for name, field in _fields_of(array).items()
        }
        return _struct_of(fields, array)
    if pa.types.is_timestamp(array.type):
        zone = "Z" if array.type.tz or path in int96_columns else ""
        return pc.strftime(array.cast(pa.timestamp(array.type.unit)), f"%Y-%m-%dT%H:%M:%S{zone}")
    return array


def _without_nulls(values: Mapping[str, Any]) -> dict[str, Any]:
    """Delta's JSON has no form for bytes, so they are left out too."""
    return {
        name: _without_nulls(value) if isinstance(value, dict) else value
        for name, value in values.items()
        if not isinstance(value, bytes | None)
    }


def _bounds_type(columns: Iterable[pa.Field]) -> pa.StructType:
    types = {}
    for column in columns:
        if pa.types.is_struct(column.type):
            if (inner := _bounds_type(column.type)).num_fields:
                types[column.name] = inner
        elif not (pa.types.is_nested(column.type) or column.type in (pa.binary(), pa.bool_())):
            types[column.name] = column.type
    return pa.struct(types)


def _counts_type(columns: Iterable[pa.Field]) -> pa.StructType:
    return pa.struct(
        {
            c.name: _counts_type(c.type) if pa.types.is_struct(c.type) else pa.int64()
            for c in columns
        }
    )


def _parse(values: list[Any], kind: pa.DataType) -> pa.Array:
    """Values from JSON as an array. One that does not fit the type is unknown, and so null."""
    if pa.types.is_struct(kind):
        objects = [value if isinstance(value, dict) else {} for value in values]
        arrays = [_parse([each.get(field.name) for each in objects], field.type) for field in kind]
        is_null = pa.array([not each for each in objects], pa.bool_())
        return pa.StructArray.from_arrays(arrays, fields=list(kind), mask=is_null)
    try:
        return pa.array([None if v is None else str(v) for v in values], pa.string()).cast(kind)
    except pa.ArrowInvalid:
        if len(values) == 1:
            return pa.nulls(1, kind)
        return pa.concat_arrays([_parse([value], kind) for value in values])
