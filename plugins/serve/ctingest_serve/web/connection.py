"""Additions to Hypercorn: noticing that a client has hung up, and sending many messages at once."""

import struct
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import Any, cast

import trio
from hypercorn.protocol.events import Data
from hypercorn.protocol.ws_stream import WSStream
from isal import isal_zlib
from starlette.types import ASGIApp, Receive, Scope, Send
from wsproto.connection import ConnectionState
from wsproto.extensions import PerMessageDeflate

SEND_TEXTS = "ctingest.send_texts"
"""Where an accepted websocket's `scope` has the function that sends some texts as messages."""

_WHOLE_TEXT, _IS_COMPRESSED = 0x81, 0x40
_FLUSH_MARK = b"\0\0\xff\xff"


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
            scope[SEND_TEXTS] = _TextSender(cast(Any, send).__self__)
        await app(scope, receive, send)

    return call


class _TextSender:
    """It makes the frames itself, since ASGI takes a turn of the event loop for each message.

    No message may be sent by ASGI beside it, because compression spans all of a client's messages.
    """

    def __init__(self, stream: WSStream) -> None:
        self._stream = stream
        self._compressor: isal_zlib.Compress | None = None

    async def __call__(self, texts: Iterable[str]) -> None:
        stream = self._stream
        if stream.closed or stream.connection.state is not ConnectionState.OPEN:
            return
        payloads: Iterable[bytes] = map(str.encode, texts)
        first_byte = _WHOLE_TEXT
        for agreed in stream.connection._proto.extensions:
            assert isinstance(agreed, PerMessageDeflate), "Hypercorn has no other extension"
            payloads, first_byte = self._deflated(payloads, agreed), _WHOLE_TEXT | _IS_COMPRESSED
        if frames := b"".join([_header(first_byte, len(each)) + each for each in payloads]):
            await stream.send(Data(stream_id=stream.stream_id, data=frames))

    def _deflated(self, payloads: Iterable[bytes], agreed: PerMessageDeflate) -> Iterator[bytes]:
        """RFC 7692. ISA-L takes a third of zlib's time."""
        for payload in payloads:
            if self._compressor is None or agreed.server_no_context_takeover:
                self._compressor = isal_zlib.compressobj(wbits=-agreed.server_max_window_bits)
            data = self._compressor.compress(payload)
            yield (data + self._compressor.flush(isal_zlib.Z_SYNC_FLUSH)).removesuffix(_FLUSH_MARK)


def _header(first_byte: int, size: int) -> bytes:
    """RFC 6455, section 5.2."""
    if size < 126:
        return bytes((first_byte, size))
    if size < 1 << 16:
        return struct.pack("!BBH", first_byte, 126, size)
    return struct.pack("!BBQ", first_byte, 127, size)
