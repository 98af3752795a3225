"""Additions to Hypercorn: noticing that a client has hung up, and sending many messages at once."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from typing import Any, cast

import trio
from hypercorn.protocol.events import Data
from hypercorn.protocol.ws_stream import WSStream
from starlette.types import ASGIApp, Receive, Scope, Send
from wsproto.connection import ConnectionState
from wsproto.events import TextMessage

SEND_TEXTS = "ctingest.send_texts"
"""Where an accepted websocket's `scope` has the function that sends some texts as messages."""


class ClientConnection:
    """A client's socket, as Hypercorn uses it."""

    def __init__(self, stream: trio.SocketStream, on_hang_up: Callable[[], None]) -> None:
        self.socket, self.aclose = stream.socket, stream.aclose
        self._stream, self._on_hang_up, self._lock = stream, on_hang_up, trio.Lock()

    async def receive_some(self, max_bytes: int) -> bytes:
        with suppress(trio.BrokenResourceError, trio.ClosedResourceError):
            if data := await self._stream.receive_some(max_bytes):
                return bytes(data)
        self._on_hang_up()
        return b""

    async def send_all(self, data: bytes) -> None:
        async with self._lock:
            await self._stream.send_all(data)

    async def send_eof(self) -> None:
        """A write that has begun ends first, since it may have the answer to a close frame."""
        async with self._lock:
            await self._stream.send_eof()


def with_send_texts(app: ASGIApp) -> ASGIApp:
    """It has to be the outermost app, since it finds Hypercorn's stream through `send`."""

    async def call(scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "websocket":
            scope[SEND_TEXTS] = partial(_send_texts, cast(Any, send).__self__)
        await app(scope, receive, send)

    return call


async def _send_texts(stream: WSStream, texts: Iterable[str]) -> None:
    """ASGI takes one message at a time, which costs a turn of the event loop for each."""
    if not stream.closed and stream.connection.state is ConnectionState.OPEN:
        frames = [stream.connection.send(TextMessage(text)) for text in texts]
        if frames:
            await stream.send(Data(stream_id=stream.stream_id, data=b"".join(frames)))
