"""An HTTP server on loopback that can misbehave on request."""

import socket
import ssl
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


@dataclass(frozen=True)
class Reply:
    body: bytes = b""
    status: int = 200
    headers: Mapping[str, str] = field(default_factory=dict)
    delay: float = 0
    """Seconds before anything is sent."""
    trickle: float = 0
    """Seconds before each byte of the body."""
    cut_at: int | None = None
    """Hang up after this many bytes of the body."""
    stall: float = 0
    """Seconds of silence before hanging up at `cut_at`."""
    is_endless: bool = False
    """Whether to state no length, and repeat the body until the client hangs up."""


Answer = Callable[[str, Mapping[str, str]], Reply]


class Server(ThreadingHTTPServer):
    """Answers each GET with `answer(path, headers)`, from a thread, until closed."""

    request_queue_size = 256

    def __init__(
        self,
        answer: Answer,
        tls: ssl.SSLContext | None = None,
        port: int = 0,
        host: str = "127.0.0.1",
    ) -> None:
        super().__init__((host, port), _Handler)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.answer, self.closed = answer, False
        self.origin = f"{'https' if tls else 'http'}://{host}:{self.server_address[1]}"
        self._thread = threading.Thread(target=self._accept_until_closed, daemon=True)
        self._thread.start()

    def close(self) -> None:
        if self.closed:
            return
        self.closed = True
        # This connection wakes the thread, which therefore never has to poll.
        socket.create_connection(self.socket.getsockname()).close()
        self._thread.join()
        self.server_close()

    def _accept_until_closed(self) -> None:
        while not self.closed:
            self.handle_request()


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: Server

    def handle(self) -> None:
        with suppress(OSError):  # a client may hang up whenever it likes
            super().handle()

    def do_GET(self) -> None:
        if self.server.closed:
            raise ConnectionAbortedError
        reply = self.server.answer(self.path, dict(self.headers))
        time.sleep(reply.delay)
        self.send_response(reply.status)
        length = {} if reply.is_endless else {"Content-Length": str(len(reply.body))}
        for name, value in {**length, **reply.headers}.items():
            self.send_header(name, value)
        self.end_headers()
        body = memoryview(reply.body)[: reply.cut_at]
        for piece in [body[n : n + 1] for n in range(len(body))] if reply.trickle else [body]:
            time.sleep(reply.trickle)
            self.wfile.write(piece)
        while reply.is_endless and not self.server.closed:
            self.wfile.write(body)
        time.sleep(reply.stall)
        self.close_connection |= reply.cut_at is not None or reply.is_endless

    def log_message(self, format: str, *args: object) -> None:
        """Keep quiet."""
