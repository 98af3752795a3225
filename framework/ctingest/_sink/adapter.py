"""Giving every sink the two-phase interface, so that the pipeline treats all alike."""

import inspect
from collections.abc import Sequence
from dataclasses import dataclass

import pyarrow as pa

from ctingest._base.errors import UsageError
from ctingest._contracts.optional import supports
from ctingest._contracts.sink import Sink, TwoPhaseSink, Writer

_DEFERS_ITS_BODY = (
    inspect.iscoroutinefunction,
    inspect.isgeneratorfunction,
    inspect.isasyncgenfunction,
)


@dataclass(frozen=True)
class _PassThroughWriter:
    def write(self, batch: pa.Table) -> pa.Table:
        return batch


@dataclass(frozen=True)
class PlainSinkAdapter:
    """A plain sink as a two-phase one. A batch is its own receipt, and committing writes it."""

    sink: Sink
    schema: pa.Schema

    def writer(self) -> Writer:
        return _PassThroughWriter()

    def commit(self, receipts: Sequence[pa.Table]) -> int:
        self.sink.write(rows := self.conform(pa.concat_tables(receipts)))
        return len(rows)

    def conform(self, rows: pa.Table) -> pa.Table:
        # Cast column by column, since another program's table may have nulls where ours has none.
        columns = [rows[field.name].cast(field.type) for field in self.schema]
        return pa.Table.from_arrays(columns, schema=self.schema)


def as_two_phase(sink: object, schema: pa.Schema, plugin: str) -> TwoPhaseSink:
    for name in ("write", "commit"):
        if any(check(getattr(sink, name, None)) for check in _DEFERS_ITS_BODY):
            raise UsageError(
                f"{name}() of plugin {plugin} would return before it has done anything",
                remedy="make it a plain `def`, with no `async` and no `yield`",
            )
    if supports(sink, TwoPhaseSink):
        return sink
    if supports(sink, Sink):
        return PlainSinkAdapter(sink, schema)
    raise UsageError(f"the sink of plugin {plugin} has no write(batch)", remedy="add that method")
