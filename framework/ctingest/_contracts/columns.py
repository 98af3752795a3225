"""Columns that plugins compute from others."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import pyarrow as pa


DERIVED_BY = b"ctingest.derived_by"
"""The key, in the metadata of a derived column's field, that names its plugin."""


@dataclass(frozen=True)
class DerivedColumn:
    """A column that is computed from others: when it is stored or sent, or else when it is read."""

    name: str
    """In lower case, with underscores between words."""
    type: pa.DataType
    """The type of its values."""
    needs: Sequence[str]
    """The columns that it is computed from, which may be derived too."""
    compute: Callable[[pa.Table], Any]
    """Given rows with those columns, returns an array or a list with a value for each row.

    It is pickled for workers, and runs on several threads at once.
    """
    uses: Sequence[str] = ()
    """More columns that `compute` is given, where the rows have them."""


def is_added_column(field: pa.Field, source_schema: pa.Schema) -> bool:
    """Whether another program added this column to a table. A sink is not sent it."""
    is_derived = DERIVED_BY in (field.metadata or {})
    return bool(field.nullable) and not is_derived and field.name not in source_schema.names
