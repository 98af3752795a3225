"""A client's socket, as Hypercorn uses it, with a way to write many messages in one system call."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

import trio

STATE_KEY = "ctingest.connection"
"""Where a request's `state` has its `Connection`."""


class Connection:
    def __init__(self, stream: trio.SocketStream) -> None:
        self.socket, self.receive_some = stream.socket, stream.receive_some
        self.send_eof, self.aclose = stream.send_eof, stream.aclose
        self._stream, self._lock = stream, trio.Lock()
        self._batch: list[bytes] | None = None

    async def send_all(self, data: bytes) -> None:
        if self._batch is not None:
            self._batch.append(data)
            return
        async with self._lock:
            await self._stream.send_all(data)

    @asynccontextmanager
    async def batching(self) -> AsyncIterator[None]:
        """Hold back what is sent until the block ends. It is for HTTP/1, which has one stream."""
        self._batch = batch = list[bytes]()
        try:
            yield
        finally:
            self._batch = None
            # Hypercorn learns of a lost connection by reading.
            with suppress(trio.BrokenResourceError, trio.ClosedResourceError):
                await self.send_all(b"".join(batch))
