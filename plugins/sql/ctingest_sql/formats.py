"""The output formats. The framework escapes any control characters in the lines."""

import json
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import Any

import msgspec
import pyarrow as pa

from ctingest import Error, csv_line

Row = dict[str, Any]

_ENCODER = msgspec.json.Encoder(decimal_format="number", enc_hook=str)
# The widths of a table's columns come from its first rows, so that the rest can be streamed.
_ROWS_FOR_WIDTHS = 1000


def records(batches: Iterable[pa.RecordBatch]) -> Iterator[Row]:
    """With the values of JSON. Times are ISO 8601, and bytes are base64."""
    for batch in batches:
        try:
            rows = batch.to_pylist()
        except (OverflowError, ValueError) as error:
            cause = f"a value in the result cannot be printed: {error}"
            raise Error(cause, remedy="cast it to VARCHAR in the query") from None
        yield from msgspec.json.decode(_ENCODER.encode(rows))


def as_jsonl(names: Sequence[str], rows: Iterable[Row]) -> Iterator[str]:
    return map(json.dumps, rows)


def as_csv(names: Sequence[str], rows: Iterable[Row]) -> Iterator[str]:
    yield csv_line(names)
    for row in rows:
        yield csv_line(value if _is_number(value) else _text(value) for value in row.values())


def as_table(names: Sequence[str], rows: Iterable[Row]) -> Iterator[str]:
    first = list(islice(rest := iter(rows), _ROWS_FOR_WIDTHS))
    widths = [max(map(len, [name, *(_text(row[name]) for row in first)])) for name in names]
    are_numbers = [any(_is_number(row[name]) for row in first) for name in names]

    def line(cells: Iterable[str]) -> str:
        columns = zip(cells, widths, are_numbers, strict=True)
        return "  ".join(c.rjust(n) if right else c.ljust(n) for c, n, right in columns).rstrip()

    yield line(names)
    for some in (first, rest):
        yield from (line(map(_text, row.values())) for row in some)


def _is_number(value: object) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)


def _text(value: object) -> str:
    if value is None or isinstance(value, str):
        return value or ""
    return json.dumps(value, ensure_ascii=False)
