"""Converting rows between the source's types and a table's own."""

import base64
from collections.abc import Callable, Iterator, Mapping

import pyarrow as pa

from ctingest import Error
from ctingest.coverage import split_by_url
from ctingest_delta_sink import KEY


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
        is_bytes = field.name in source.names and source.field(field.name).type == pa.binary()
        if is_bytes and field.type == pa.string():
            values = pa.array(map(decode, rows[field.name].to_pylist()), pa.binary())
            rows = rows.set_column(position, field.name, values)
    return rows


def by_url(rows: pa.Table) -> Iterator[tuple[str, pa.Table]]:
    """Each spelling of `source_url`, with its rows. It refuses a row that has no key."""
    if any(rows[name].null_count for name in KEY):
        raise Error(
            "some rows have no source_url or no cert_index", remedy="correct or remove those rows"
        )
    return split_by_url(rows)


def with_source_url(rows: pa.Table, url: str) -> pa.Table:
    """Rows of one log, under the given spelling of its URL."""
    return respelled(rows, dict.fromkeys(rows["source_url"].unique().to_pylist(), url))


def respelled(rows: pa.Table, spellings: Mapping[str, str]) -> pa.Table:
    """The rows, with each `source_url` that has another spelling changed to that."""
    column = rows["source_url"]
    if all(spellings.get(url, url) == url for url in column.unique().to_pylist()):
        return rows
    urls = column.combine_chunks().dictionary_encode()
    changed = pa.array([spellings.get(url, url) for url in urls.dictionary.to_pylist()])
    position = rows.schema.get_field_index("source_url")
    field = rows.field(position).with_type(pa.string())
    return rows.set_column(position, field, changed.take(urls.indices))


def has_dictionary(kind: pa.DataType) -> bool:
    """Whether a column of this type, or its lists' elements, are dictionary-encoded."""
    return bool(pa.types.is_dictionary(kind.value_type if pa.types.is_list(kind) else kind))


def parquet_path(field: pa.Field) -> str:
    """What Parquet calls the column that has a field's values, in a file of ours."""
    return f"{field.name}.list.element" if pa.types.is_list(field.type) else str(field.name)


def _convert(column: pa.ChunkedArray, field: pa.Field) -> pa.ChunkedArray:
    if column.null_count and not field.nullable:
        raise Error(
            f"{field.name} is null in some rows, which the table forbids",
            remedy="correct those rows, or make the column nullable",
        )
    if has_dictionary(column.type):
        return column
    recode = _RECODINGS.get((column.type, field.type))
    if recode is None:
        return column if column.type == field.type else column.cast(field.type)
    values = [None if value is None else recode(value) for value in column.to_pylist()]
    return pa.chunked_array([pa.array(values, field.type)])


def _from_base64(value: bytes) -> bytes:
    try:
        return base64.b64decode(value, validate=True)
    except ValueError:
        raise Error(
            "a row has text that is not base64 where bytes belong", remedy="correct that row"
        ) from None


_RECODINGS: dict[object, Callable[[bytes], bytes]] = {
    (pa.binary(), pa.string()): base64.b64encode,
    (pa.string(), pa.binary()): _from_base64,
}
