"""The table's rows as an Arrow stream, which DuckDB can scan any number of times."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import pyarrow as pa

from ctingest import Error


@dataclass
class Stream:
    schema: pa.Schema
    rows: Iterable[pa.Table] = ()
    error: Error | None = None
    """DuckDB reports only the text of an exception, so it is kept here."""

    def __arrow_c_schema__(self) -> object:
        return self.schema.__arrow_c_schema__()

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        return pa.RecordBatchReader.from_batches(self.schema, self._batches()).__arrow_c_stream__()

    def _batches(self) -> Iterator[pa.RecordBatch]:
        try:
            for rows in self.rows:
                yield from rows.to_batches()
        except Error as error:
            self.error = error
            raise
