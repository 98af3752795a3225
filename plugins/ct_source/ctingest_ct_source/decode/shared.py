"""Decoding the small batches of concurrent fetches together.

Decoding a batch has a fixed cost, equal to that of about a thousand entries, and one poll of one
log often brings fewer than a hundred.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property

import pyarrow as pa
import trio

from ctingest import Batch
from ctingest_ct_source.decode.batch import LogPages, decode_together
from ctingest_ct_source.model.log import Log
from ctingest_ct_source.protocols.page import Page

_ENOUGH_BYTES = 8 << 20
_MAX_WAIT = 0.25


class _Group:
    def __init__(self, schema: pa.Schema) -> None:
        self._schema = schema
        self.parts: list[LogPages] = []
        self.bytes = 0
        self.closed = trio.Event()

    @cached_property
    def batches(self) -> list[Batch]:
        return decode_together(self.parts, self._schema)


class SharedDecoder:
    def __init__(self, schema: pa.Schema) -> None:
        self.schema = schema
        self._fetches = 0
        self._group = _Group(schema)

    @contextmanager
    def fetching(self) -> Iterator[None]:
        """While entered, others expect a call of `decode`, and wait a moment for it."""
        self._fetches += 1
        try:
            yield
        finally:
            self._fetches -= 1
            self._close_if_ready()

    async def decode(self, log: Log, pages: Sequence[Page]) -> Batch:
        group, number = self._group, len(self._group.parts)
        group.parts.append((log, pages))
        group.bytes += sum(page.size for page in pages)
        self._close_if_ready()
        # Shielded, so that a cancelled fetch still delivers the pages that it has proved.
        with trio.move_on_after(_MAX_WAIT, shield=True):
            await group.closed.wait()
        if group is self._group:
            self._close()
        return group.batches[number]

    def _close_if_ready(self) -> None:
        if len(self._group.parts) >= self._fetches or self._group.bytes >= _ENOUGH_BYTES:
            self._close()

    def _close(self) -> None:
        self._group.closed.set()
        self._group = _Group(self.schema)
