"""The certstream protocol: websockets, server-sent events, and the newest messages."""

import posixpath
import time
from collections.abc import Awaitable, Callable, Sequence
from functools import partial

import h11
import msgspec
import trio
from starlette import status
from starlette.datastructures import Headers
from starlette.requests import HTTPConnection, Request
from starlette.responses import Response
from starlette.types import Receive, Scope, Send
from starlette.websockets import WebSocket, WebSocketState

from ctingest import Error, UsageError
from ctingest_serve.cursors import Cursor
from ctingest_serve.errors import NotFound, Stopping, status_of
from ctingest_serve.feed.chunk import Message
from ctingest_serve.feed.messages import Form
from ctingest_serve.feed.subscription import Subscription, newest_messages
from ctingest_serve.web.access.policy import policy_of
from ctingest_serve.web.connection import SEND_TEXTS
from ctingest_serve.web.filters import note_for_program, selection
from ctingest_serve.web.parameters import EventParameters, NoParameters, StreamParameters
from ctingest_serve.web.query_string import read
from ctingest_serve.web.replies import JSON, json_reply, note_header
from ctingest_serve.web.site import site_of, while_connected

FORMS = {"/": Form.LITE, "/full-stream": Form.FULL, "/domains-only": Form.DOMAINS}
# The Go client reconnects after 15 seconds without a message.
_HEARTBEAT_SECONDS, _LATEST = 10.0, 25
_LONGEST_CLOSE_REASON = 123
_CLOSING_SECONDS = 10.0

Deliver = Callable[[Sequence[Message]], Awaitable[None]]
"""It is given no messages at the start, and whenever the stream has been idle for a while."""


async def websocket(socket: WebSocket) -> None:
    site = site_of(socket)

    async def deliver(messages: Sequence[Message]) -> None:
        await socket.scope[SEND_TEXTS](message.text for message in messages)

    with site.feed.counting_client():
        given = read(socket, StreamParameters)
        subscription = await _subscribe(socket, given, FORMS[socket.scope["path"]])
        try:
            await socket.accept(headers=_note_headers(given))
        except h11.LocalProtocolError:
            return  # the client has sent data too early, and Hypercorn is just refusing it
        try:
            error = await _stream(socket, subscription, deliver, given.heartbeat)
        except Exception:
            await _close(socket, status.WS_1011_INTERNAL_ERROR, "see the server's messages")
            raise
        code = status.WS_1001_GOING_AWAY if isinstance(error, Stopping) else 4000 + status_of(error)
        await _close(socket, code, site.public_text(str(error)))


async def not_upgraded(request: Request) -> Response:
    remedy = "connect with ws://, have any proxy pass Upgrade on, or use /sse"
    raise UsageError("this route is a websocket", remedy=remedy)


async def no_such_websocket(socket: WebSocket) -> None:
    raise NotFound("there is no such websocket", remedy=f"use one of {', '.join(FORMS)}")


async def _close(socket: WebSocket, code: int, reason: str) -> None:
    """Wait for the client's close frame, because Hypercorn drops the socket when the app returns.

    Whatever the client sent after that would reset the connection, and could lose it the code.
    """
    await socket.close(code, reason.encode("ascii", "replace")[:_LONGEST_CLOSE_REASON].decode())
    with trio.move_on_after(_CLOSING_SECONDS):
        while socket.client_state is WebSocketState.CONNECTED:
            await socket.receive()


async def events(request: Request) -> Response:
    return _EventStream(request, read(request, EventParameters))


class _EventStream(Response):
    def __init__(self, request: Request, given: EventParameters) -> None:
        self._request, self._given = request, given

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        site = site_of(self._request)

        async def write(text: str, *, is_last: bool = False) -> None:
            body = text.encode()
            await send({"type": "http.response.body", "body": body, "more_body": not is_last})

        async def deliver(messages: Sequence[Message]) -> None:
            text = "".join(f"id: {each.cursor}\ndata: {each.text}\n\n" for each in messages)
            # An id alone moves the client's cursor, and is no event.
            await write(text or f"id: {subscription.cursor}\n\n")

        with site.feed.counting_client():
            form = Form(self._given.stream.removesuffix("-only"))
            subscription = await _subscribe(self._request, self._given, form)
            headers = [(b"content-type", b"text/event-stream"), (b"x-accel-buffering", b"no")]
            headers += _note_headers(self._given)
            await send({"type": "http.response.start", "status": 200, "headers": headers})
            if self._request.method == "HEAD":
                return await write("", is_last=True)
            error = await _stream(self._request, subscription, deliver, bool(self._given.heartbeat))
            about = {"error": site.public_text(str(error)), "status": status_of(error)}
            event = f"event: error\ndata: {msgspec.json.encode(about).decode()}\n\n"
            # A browser reconnects by itself. With this id, it is refused if it cannot go on.
            return await write(f"id: {subscription.cursor}\n{event}", is_last=True)


def _note_headers(given: StreamParameters) -> list[tuple[bytes, bytes]]:
    return Headers(note_header(note_for_program(given))).raw


async def _subscribe(
    connection: HTTPConnection, given: StreamParameters, form: Form
) -> Subscription:
    tail = await site_of(connection).feed.refreshed_tail()
    # A browser reconnects to the same URL, so the header is the newer of the two.
    text = connection.headers.get("last-event-id") or given.cursor
    cursor = Cursor.parse(text) if text else tail.latest
    return await Subscription.start(tail, selection(given, form, tail), cursor)


async def _stream(
    connection: HTTPConnection, subscription: Subscription, deliver: Deliver, heartbeat: bool | None
) -> Error:
    """Returns why it has ended. If `heartbeat` is None, there is none at the start."""
    feed, policy = site_of(connection).feed, policy_of(connection)

    async def work() -> Error:
        await deliver([subscription.heartbeat()] if heartbeat and feed.is_up else [])
        delivered_at = time.monotonic()
        while True:
            # Between deliveries, since cancelling one would leave half a message.
            feed.require_running()
            policy.check_still_signed_in(connection)
            messages = await subscription.next_messages()
            if messages or time.monotonic() - delivered_at >= _HEARTBEAT_SECONDS:
                # A heartbeat says that nothing is new, which only a working feed knows.
                is_due = heartbeat is not False and not messages and feed.is_up
                await deliver([subscription.heartbeat()] if is_due else messages)
                feed.sent += len(messages)
                delivered_at = time.monotonic()

    try:
        return await while_connected(connection, work)
    except Error as error:
        return error


async def latest(request: Request) -> Response:
    messages = await _newest(request, Form.LITE, _LATEST)
    return json_reply({"messages": [msgspec.Raw(message.text) for message in messages]})


async def example(request: Request) -> Response:
    form = FORMS[posixpath.dirname(request.scope["path"])]
    if not (messages := await _newest(request, form, 1)):
        remedy = "try again once `ctingest follow` has stored a new entry"
        raise NotFound("the feed has had no message lately", remedy=remedy)
    return Response(messages[0].text, media_type=JSON)


async def _newest(request: Request, form: Form, count: int) -> list[Message]:
    read(request, NoParameters)
    feed = site_of(request).feed
    with feed.counting_client():
        tail = await feed.refreshed_tail()
        return await while_connected(request, partial(newest_messages, tail, form, count))
