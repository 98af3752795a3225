"""The output formats. The framework escapes any control characters in the lines."""

import json
import math
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from decimal import Decimal
from itertools import chain, islice
from typing import Any

import msgspec
import pyarrow as pa

from ctingest import Error, csv_line

Row = dict[str, Any]

_ENCODER = msgspec.json.Encoder(enc_hook=str)
_NOT_IN_JSON = re.compile("interval|decimal|float|double")
# The widths of a table's columns come from its first rows, so that the rest can be streamed.
_ROWS_FOR_WIDTHS = 1000
# As Python objects, rows take many times their size in Arrow.
_MOST_BYTES = 1 << 20


def records(batches: Iterable[pa.RecordBatch]) -> Iterator[Row]:
    """With the values of JSON. Times and intervals are ISO 8601, and bytes are base64."""
    for batch in chain.from_iterable(map(_pieces, batches)):
        try:
            rows = batch.to_pylist()
        except (OverflowError, ValueError) as error:
            cause = f"a value in the result cannot be printed: {error}"
            raise Error(cause, remedy="cast it to VARCHAR in the query") from None
        for name in (field.name for field in batch.schema if _NOT_IN_JSON.search(str(field.type))):
            for row in rows:
                row[name] = _json_value(row[name])
        yield from msgspec.json.decode(_ENCODER.encode(rows))


def with_metadata(schema: pa.Schema, covers: Mapping[str, object]) -> pa.Schema:
    """Arrow's results say what they cover in their schema. A null is left out."""
    texts = {name: _text(value) for name, value in covers.items() if value is not None}
    return schema.with_metadata(texts)


def as_jsonl(names: Sequence[str], rows: Iterable[Row]) -> Iterator[str]:
    return map(json.dumps, rows)


def as_csv(names: Sequence[str], rows: Iterable[Row]) -> Iterator[str]:
    yield csv_line(names)
    for row in rows:
        yield csv_line(value if _is_number(value) else _text(value) for value in row.values())


def as_table(names: Sequence[str], rows: Iterable[Row]) -> Iterator[str]:
    first, size = [], 0
    for row in islice(rest := iter(rows), _ROWS_FOR_WIDTHS):
        first.append(row)
        if (size := size + sum(len(_text(value)) for value in row.values())) > 8 * _MOST_BYTES:
            break
    widths = [max(map(len, [name, *(_text(row[name]) for row in first)])) for name in names]
    are_numbers = [any(_is_number(row[name]) for row in first) for name in names]

    def line(cells: Iterable[str]) -> str:
        columns = zip(cells, widths, are_numbers, strict=True)
        return "  ".join(c.rjust(n) if right else c.ljust(n) for c, n, right in columns).rstrip()

    yield line(names)
    for some in (first, rest):
        yield from (line(map(_text, row.values())) for row in some)


def _pieces(batch: pa.RecordBatch) -> list[pa.RecordBatch]:
    if (half := len(batch) // 2) and batch.nbytes > _MOST_BYTES:
        return _pieces(batch[:half]) + _pieces(batch[half:])
    return [batch]


def _json_value(value: Any) -> Any:
    """A number that JSON would change becomes text."""
    match value:
        case pa.MonthDayNano(months=months, days=days, nanoseconds=nanoseconds):
            date = "".join(f"{n}{unit}" for n, unit in ((months, "M"), (days, "D")) if n)
            return f"P{date}T{Decimal(nanoseconds).scaleb(-9).normalize():f}S"
        case Decimal() if value.as_tuple().exponent == 0:
            return int(value)
        case Decimal():
            return float(value) if Decimal(repr(float(value))) == value else f"{value:f}"
        case float() if not math.isfinite(value):
            return str(value)
        case dict():
            return {name: _json_value(each) for name, each in value.items()}
        case list() | tuple():
            return list(map(_json_value, value))
    return value


def _is_number(value: object) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)


def _text(value: object) -> str:
    if value is None or isinstance(value, str):
        return value or ""
    return json.dumps(value, ensure_ascii=False)
