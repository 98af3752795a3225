"""A table's protocol and metadata, and whether ctingest can read and write such a table."""

from collections.abc import Mapping, Sequence
from typing import Any, NoReturn

import msgspec
import pyarrow as pa
from deltalake import Schema

from ctingest import FatalError
from ctingest_delta_sink.files.data_file import DamagedFile
from ctingest_delta_sink.storage.base import Store
from ctingest_delta_sink.txlog.base import TableMetadata, require_fit
from ctingest_delta_sink.txlog.replay import ACTIONS, LogSegment, replay

# Plain appends honour these, or they ask nothing of a writer that only appends.
_HARMLESS_FEATURES = {"appendOnly", "changeDataFeed", "invariants", "checkConstraints"}
_HARMLESS_FEATURES |= {"generatedColumns", "timestampNtz"}
# Dropping another feature adds the first. Vacuum honours both.
_HARMLESS_FEATURES |= {"checkpointProtection", "vacuumProtocolCheck"}
_HARMLESS_READER_FEATURES = {"timestampNtz", "vacuumProtocolCheck", "v2Checkpoint"}
_RULES = ("delta.invariants", "delta.generationExpression", "delta.constraints.")
_NEWEST_READER, _NEWEST_WRITER = 3, 7
_METADATA_FIELDS = ACTIONS.field("metaData").type.names


class Definition(msgspec.Struct, frozen=True, rename="camel"):
    """The fields of Delta's `protocol` and `metaData` actions."""

    id: str
    schema_string: str
    partition_columns: list[str]
    configuration: dict[str, str] | None
    min_reader_version: int
    min_writer_version: int
    reader_features: list[str] | None
    writer_features: list[str] | None
    name: str | None
    description: str | None
    created_time: int | None

    @classmethod
    def read(cls, store: Store, segment: LogSegment) -> "Definition":
        fields: dict[str, object] = {}
        for batch in replay(store, segment, ["protocol", "metaData"]):
            for column in batch.columns:
                for action in column.drop_null().to_pylist(maps_as_pydicts="lossy"):
                    fields |= action
        try:
            return msgspec.convert(fields, cls)
        except msgspec.ValidationError:
            raise DamagedFile("it lacks its protocol or its metadata") from None

    def with_metadata(self, fields: Mapping[str, Any]) -> "Definition":
        """After a commit with that `metaData` action."""
        cleared = dict.fromkeys(_METADATA_FIELDS)
        return msgspec.convert({**msgspec.to_builtins(self), **cleared, **fields}, Definition)

    def metadata(self, properties: Mapping[str, str]) -> dict[str, Any]:
        """The fields of a `metaData` action that changes only the properties."""
        fields = {**msgspec.to_builtins(self), "configuration": dict(properties)}
        fields["format"] = {"provider": "parquet", "options": {}}
        return {name: fields[name] for name in _METADATA_FIELDS if fields[name] is not None}

    def header(self, store: Store, source_schema: pa.Schema, version: int) -> TableMetadata:
        """Raises unless ctingest can read the table."""
        schema, properties = Schema.from_json(self.schema_string), self.configuration or {}
        require_fit(store, source_schema, schema, self.partition_columns, properties)
        needed = sorted(set(self.reader_features or ()) - _HARMLESS_READER_FEATURES)
        if self.min_reader_version == 2:
            needed.append("columnMapping")
        if self.min_reader_version > _NEWEST_READER:
            needed.append(f"reader version {self.min_reader_version}")
        if needed:
            others = [name for name in self._unwritable_features() if name not in needed]
            _refuse(store, "read", needed, others)
        return TableMetadata(self.id, version, pa.schema(schema.to_arrow()), properties)

    def require_writable(self, store: Store) -> None:
        """Raise if the table requires of writers what our appends would violate."""
        if needed := self._unwritable_features():
            _refuse(store, "write", needed)

    def _unwritable_features(self) -> list[str]:
        needed = sorted(set(self.writer_features or ()) - _HARMLESS_FEATURES)
        if self.min_writer_version in (5, 6):
            needed.append("columnMapping")
        if self.min_writer_version > _NEWEST_WRITER:
            needed.append(f"writer version {self.min_writer_version}")
        keys = [*(self.configuration or ())]
        keys += [
            key for field in Schema.from_json(self.schema_string).fields for key in field.metadata
        ]
        return needed + [key for key in keys if key.startswith(_RULES)]


def _refuse(
    store: Store, verb: str, features: Sequence[str], for_writing: Sequence[str] = ()
) -> NoReturn:
    cause = f"the table {store} needs Delta features that ctingest does not {verb}"
    also = f" (and for writing, {', '.join(for_writing)} too)" if for_writing else ""
    raise FatalError(
        f"{cause} ({', '.join(features)})", remedy=f"drop them{also}, or use a new table"
    )
