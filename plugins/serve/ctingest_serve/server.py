"""Accepting connections for Hypercorn's trio worker.

Its own loop cannot stop while a client has stopped reading, and one malformed request can end it.
"""

import logging
import socket
from typing import Any, cast

import trio
from hypercorn.config import Config
from hypercorn.trio.tcp_server import TCPServer
from hypercorn.trio.worker_context import WorkerContext
from hypercorn.typing import ConnectionState, Framework
from hypercorn.utils import wrap_app
from starlette.types import ASGIApp

from ctingest_serve.web.connection import ClientConnection, with_send_texts

logger = logging.getLogger("ctingest.serve")

# For the reply to a client that has closed only its own half of the connection.
_SECONDS_AFTER_HANG_UP = 5.0
# A request's line and headers have room for the most patterns, each of the longest name.
_LARGEST_HEAD = 1 << 19


async def serve_connections(listener: socket.socket, app: ASGIApp) -> None:
    """Until cancelled."""
    config, context = Config(), WorkerContext(max_requests=None)
    config.errorlog, config.include_server_header = logger, False
    config.websocket_ping_interval, config.websocket_max_message_size = 20, 4096
    config.h11_max_incomplete_size = config.h2_max_header_list_size = _LARGEST_HEAD
    wrapped = wrap_app(cast(Framework, with_send_texts(app)), config.wsgi_max_body_size, "asgi")

    async def handle(stream: trio.SocketStream) -> None:
        def end_soon() -> None:
            """Hypercorn does not tell the app if it has refused a websocket's handshake itself."""
            nursery.cancel_scope.relative_deadline = _SECONDS_AFTER_HANG_UP

        async with trio.open_nursery() as nursery:
            nursery.start_soon(_close_when_cancelled, stream)
            state, connection = ConnectionState({}), ClientConnection(stream, end_soon)
            try:
                await TCPServer(wrapped, config, context, state, cast(Any, connection)).run()
            except Exception as error:
                # Its text may quote the request, and so a token.
                logger.debug("a connection failed with %s", type(error).__name__)
            nursery.cancel_scope.cancel()

    listening = trio.SocketListener(trio.socket.from_stdlib_socket(listener))
    await trio.serve_listeners(handle, [listening])


async def _close_when_cancelled(stream: trio.SocketStream) -> None:
    """Hypercorn shields its writes from cancellation."""
    try:
        await trio.sleep_forever()
    finally:
        stream.socket.close()
