"""Reading the rows of a data file, in batches of bounded size."""

from collections.abc import Iterator

import pyarrow as pa
import pyarrow.parquet as pq

from ctingest.coverage import Keys
from ctingest_delta_sink import KEY
from ctingest_delta_sink.files.columns import conform, has_dictionary, parquet_path
from ctingest_delta_sink.files.data_file import DataFile
from ctingest_delta_sink.files.footer import Footer
from ctingest_delta_sink.storage.base import Store
from ctingest_shared.batches import joined

_BATCH_ROWS, _BATCH_BYTES = 4096, 8 << 20
# Parquet's metadata does not say how large a row is, so few are decoded at once.
_CAUTIOUS_ROWS = 128
_PREFETCH_BYTES = 64 << 20
_PLAIN_TYPES = {pa.large_string(): pa.string(), pa.string_view(): pa.string()}
_PLAIN_TYPES |= {pa.large_binary(): pa.binary(), pa.binary_view(): pa.binary()}


def read(
    store: Store, file: DataFile, schema: pa.Schema, near: Keys | None = None
) -> Iterator[pa.Table]:
    """A file's rows, with the columns and types of `schema`.

    With `near`, it skips the row groups that can have none of those keys.
    """
    with store.open(file.path, whole=len(schema) > len(KEY) + 2) as stream:
        footer = Footer(pq.read_metadata(stream))
        for number in footer.groups_with(file, near):
            yield from read_group(store, stream, footer, number, file, schema)


def read_group(
    store: Store,
    stream: pa.NativeFile,
    footer: Footer,
    number: int,
    file: DataFile,
    schema: pa.Schema,
) -> Iterator[pa.Table]:
    group = footer.metadata.row_group(number)
    encoded = {parquet_path(field) for field in schema if has_dictionary(field.type)}
    parquet = pq.ParquetFile(
        stream,
        metadata=footer.metadata,
        read_dictionary=list(encoded and encoded & footer.column_paths),
        buffer_size=1 << 20,
        # One request for the row group, instead of one for each column.
        pre_buffer=store.is_remote and group.total_byte_size <= _PREFETCH_BYTES,
        coerce_int96_timestamp_unit="us",
        page_checksum_verification=True,
    )
    size = _BATCH_ROWS
    if not footer.has_small_groups:
        fitting = group.num_rows * _BATCH_BYTES // max(group.total_byte_size, 1)
        size = min(max(fitting, 1), _CAUTIOUS_ROWS)
    stored = stored_columns(parquet, file, schema)
    batches = parquet.iter_batches(size, [number], stored, use_threads=False)
    tables = (pa.Table.from_batches([batch]) for batch in batches)
    for rows in joined(tables, _BATCH_BYTES, _BATCH_ROWS):
        yield complete(rows.combine_chunks(), file, schema)


def stored_columns(parquet: pq.ParquetFile, file: DataFile, schema: pa.Schema) -> list[str]:
    wanted = set(schema.names) - file.partition.keys()
    return [name for name in parquet.schema_arrow.names if name in wanted]


def complete(rows: pa.Table, file: DataFile, schema: pa.Schema) -> pa.Table:
    """Add the columns that the file does not store, and convert all to the schema's types."""
    for at, field in enumerate(rows.schema):
        if (plain := _plain(field)) != field and not has_dictionary(schema.field(field.name).type):
            rows = rows.set_column(at, plain, rows.column(at).cast(plain.type))
    for name in set(schema.names) - set(rows.column_names):
        if (value := file.partition.get(name)) is None:
            rows = rows.append_column(name, pa.nulls(len(rows), schema.field(name).type))
        else:
            rows = rows.append_column(name, pa.repeat(value, len(rows)))
    return conform(rows, schema)


def _plain(field: pa.Field) -> pa.Field:
    """Without a dictionary, and without the large and view types that other writers use."""
    kind = field.type.value_type if pa.types.is_dictionary(field.type) else field.type
    if pa.types.is_list(kind):
        return field.with_type(pa.list_(_plain(kind.value_field)))
    return field.with_type(_PLAIN_TYPES.get(kind, kind))
