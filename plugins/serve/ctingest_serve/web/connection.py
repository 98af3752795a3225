"""A client's socket, as Hypercorn uses it, with a way to write many messages in one system call."""

from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress

import trio

STATE_KEY = "ctingest.connection"
"""Where a request's `state` has its `ClientConnection`."""


class ClientConnection:
    def __init__(self, stream: trio.SocketStream, on_hang_up: Callable[[], None]) -> None:
        self.socket, self.aclose = stream.socket, stream.aclose
        self._stream, self._on_hang_up, self._lock = stream, on_hang_up, trio.Lock()
        self._unsent: list[bytes] = []
        self._is_batching = False

    async def receive_some(self, max_bytes: int) -> bytes:
        with suppress(trio.BrokenResourceError, trio.ClosedResourceError):
            if data := await self._stream.receive_some(max_bytes):
                return bytes(data)
        self._on_hang_up()
        return b""

    async def send_all(self, data: bytes) -> None:
        self._unsent.append(data)
        if not self._is_batching:
            async with self._lock:
                await self._flush()

    async def send_eof(self) -> None:
        """What is held back goes first, since it may have the answer to a close frame."""
        async with self._lock:
            await self._flush()
            await self._stream.send_eof()

    @asynccontextmanager
    async def batching(self) -> AsyncIterator[None]:
        """Hold back what is sent until the block ends. It is for HTTP/1, which has one stream."""
        self._is_batching = True
        try:
            yield
        finally:
            self._is_batching = False
            # Hypercorn learns of a lost connection by reading.
            with suppress(trio.BrokenResourceError, trio.ClosedResourceError):
                await self.send_all(b"")

    async def _flush(self) -> None:
        data, self._unsent = b"".join(self._unsent), []
        await self._stream.send_all(data)
