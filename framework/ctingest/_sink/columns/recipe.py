"""Computing derived columns, and checking what their functions return. Runs on workers."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

import pyarrow as pa

from ctingest._base.errors import Error, FatalError, describe
from ctingest._contracts.columns import DERIVED_BY, DerivedColumn
from ctingest._plugin.guard import Guard

_SAMPLE_ROWS = 3
_BLANKS = {"integer": 0, "float": 0.0, "timestamp": 0, "string": "", "binary": b"", "bool": False}
_KINDS = {
    "integer": [pa.types.is_integer],
    "float": [pa.types.is_floating],
    "timestamp": [pa.types.is_timestamp],
    "string": [pa.types.is_string, pa.types.is_large_string, pa.types.is_string_view],
    "binary": [pa.types.is_binary, pa.types.is_large_binary, pa.types.is_fixed_size_binary],
}


@dataclass(frozen=True)
class Derivation:
    """A derived column, and the plugin that offers it."""

    column: DerivedColumn
    plugin: str
    guard: Guard

    @property
    def field(self) -> pa.Field:
        return pa.field(self.column.name, self.column.type, metadata={DERIVED_BY: self.plugin})

    def compute(self, rows: pa.Table) -> pa.Array:
        with self.guard.calling(f"the column {self.column.name}"):
            values = self.column.compute(rows)
        return self._checked(values, len(rows))

    def check(self, inputs: pa.Schema) -> None:
        """Find a wrong type or length early, with rows like those of entries that do not parse."""
        blanks = {field.name: _blank(field.type) for field in inputs}
        rows = pa.Table.from_pylist([blanks] * _SAMPLE_ROWS, inputs)
        try:
            values = self.column.compute(rows)
        except Exception:
            return  # real rows may never be like these
        self._checked(values, len(rows))

    def _checked(self, values: object, length: int) -> pa.Array:
        kind = self.column.type
        try:
            if isinstance(values, str | bytes) or values is None:
                raise self._wrong(f"one {type(values).__name__}")
            found = values if isinstance(values, pa.Array | pa.ChunkedArray) else pa.array(values)
            if not is_same_kind(found.type, kind):
                raise self._wrong(f"values of type {found.type}")
            if len(found) != length:
                raise self._wrong(f"{len(found):,} values for {length:,} rows")
            return found.cast(kind)
        except (pa.ArrowException, TypeError, OverflowError) as error:
            raise self._wrong(f"values that do not fit ({describe(error)})") from None

    def _wrong(self, found: str) -> Error:
        error = FatalError(
            f"the column {self.column.name} of plugin {self.plugin} gave {found}",
            remedy=f"make it give one {self.column.type} for each row",
        )
        error.plugin = self.plugin
        return error


@dataclass(frozen=True)
class Recipe:
    """How to get some columns from rows that have others."""

    inputs: Sequence[str] = ()
    """The columns that the rows must have."""
    steps: Sequence[tuple[Derivation, pa.Schema]] = ()
    """Each column to compute, in order, with the columns that its function is given."""

    def __call__(self, rows: pa.Table) -> pa.Table:
        """The rows with the computed columns added."""
        given: dict[tuple[str, ...], pa.Table] = {}
        for derivation, schema in self.steps:
            if (names := tuple(schema.names)) not in given:
                given[names] = pa.table({f.name: rows[f.name].cast(f.type) for f in schema})
            rows = rows.append_column(derivation.column.name, derivation.compute(given[names]))
        return rows

    def check(self) -> None:
        """Try the functions of outside plugins on a sample."""
        for derivation, schema in self.steps:
            if derivation.guard.plugin:
                with suppress(pa.ArrowException):  # an input of a type that has no blank value
                    derivation.check(schema)


def is_same_kind(found: pa.DataType, wanted: pa.DataType) -> bool:
    """Whether a cast only changes the width or the encoding, or makes whole numbers floats."""
    if pa.types.is_dictionary(found):
        return is_same_kind(found.value_type, wanted)
    if _is_list(found) and _is_list(wanted):
        return is_same_kind(found.value_type, wanted.value_type)
    kinds = _kind(found), _kind(wanted)
    return kinds[0] in ("null", kinds[1]) or kinds == ("integer", "float")


def _is_list(kind: pa.DataType) -> bool:
    return bool(pa.types.is_list(kind) or pa.types.is_large_list(kind))


def _kind(kind: pa.DataType) -> str:
    found = (name for name, tests in _KINDS.items() if any(test(kind) for test in tests))
    return next(found, str(kind).partition("<")[0].partition("(")[0].partition("[")[0])


def _blank(kind: pa.DataType) -> object:
    return [] if _is_list(kind) else _BLANKS.get(_kind(kind))
