"""How connections are compressed, and how they end, whichever side ends them."""

import json
import random
import select
import shutil
import socket
import struct
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import trio
from hypercorn.protocol.ws_stream import WSStream
from starlette.websockets import WebSocket
from websocket import ABNF
from wsproto import ConnectionType, WSConnection
from wsproto.events import CloseConnection, Request, TextMessage
from wsproto.extensions import PerMessageDeflate

from ctingest_demo.certificates import make_entries
from ctingest_serve import server as server_module
from ctingest_serve.feed import chunk
from ctingest_serve.web import streams
from tests.support.commands import wait_until
from tests.support.named import entry

SMALL_BUFFER = (socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
UPGRADE = (
    "Upgrade: websocket\r\nConnection: Upgrade\r\nSec-WebSocket-Version: 13\r\n"
    f"Sec-WebSocket-Key: {'A' * 22}==\r\n"
)


def unanswered_close_code(stream):
    while (frame := stream.socket.recv_frame()).opcode != ABNF.OPCODE_CLOSE:
        pass
    return int.from_bytes(frame.data[:2])


def finish_handshake(stream):
    """The server has to keep the connection until it is answered, and then end it."""
    assert select.select([stream.socket.sock], [], [], 0.3)[0] == []
    stream.socket.send_close()
    assert stream.socket.sock.recv(1) == b""


def request(server, line, rest="\r\n"):
    (client := socket.socket()).settimeout(60)
    client.setsockopt(*SMALL_BUFFER)
    client.connect(("127.0.0.1", server.http.base_url.port))
    client.sendall(f"{line} HTTP/1.1\r\nHost: localhost\r\n{rest}".encode())
    return client


def reset(client):
    client.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    client.close()


def test_the_server_waits_for_the_answer_to_its_close_frame(start, add):
    add("a.test")
    stream = start().stream()
    shutil.move("ct-table", "gone")
    assert unanswered_close_code(stream) == 4410
    finish_handshake(stream)


def test_so_it_does_after_a_bug(start, add, monkeypatch):
    monkeypatch.setattr(chunk, "render", None)
    add("a.test")
    stream = start().stream()
    add("b.test")
    assert unanswered_close_code(stream) == 1011
    finish_handshake(stream)


def test_a_server_that_stops_tells_its_clients(start, add):
    add("a.test")
    server = start()
    stream = server.stream()
    with server.http.stream("GET", "/sse") as events, ThreadPoolExecutor() as threads:
        text = threads.submit(events.read)
        server.client.interrupt()
        assert unanswered_close_code(stream) == 1001
        finish_handshake(stream)
        assert b'event: error\ndata: {"error":"the server is stopping;' in text.result()


def test_a_client_that_never_answers_is_dropped(start, add, monkeypatch):
    monkeypatch.setattr(streams, "_CLOSING_SECONDS", 0.1)
    add("a.test")
    stream = start().stream()
    shutil.move("ct-table", "gone")
    assert unanswered_close_code(stream) == 4410
    assert stream.socket.sock.recv(1) == b""


def test_clients_that_leave_while_behind_cause_no_traceback(start, add, caplog):
    add("first.test")
    server = start(feed_window="9999d")
    polite, abrupt = (server.stream("/full-stream", sockopt=[SMALL_BUFFER]) for _ in range(2))
    events = request(server, "GET /sse?stream=full")
    form = request(server, "POST /sign-in", "Content-Length: 99\r\n\r\ntoken=")
    wait_until(lambda: server.metric("clients") == 3)
    add(*make_entries(2000))
    assert server.stream(f"/?cursor={polite.read(1)[0]['cursor']}").indexes(1999)[-1] == 2000
    polite.socket.send_close()
    assert unanswered_close_code(polite) == 1000
    for client in (abrupt.socket.sock, events, form):
        reset(client)
    wait_until(lambda: server.metric("clients") == 1)
    server.stop()
    assert [each.message for each in caplog.records if each.levelname == "ERROR"] == []


@pytest.mark.parametrize("is_still_refusing", [False, True])
def test_a_client_that_speaks_before_the_handshake_keeps_no_place(
    start, add, monkeypatch, caplog, is_still_refusing
):
    """Hypercorn refuses it, while the route goes on to accept it."""
    refused, answered = threading.Event(), threading.Event()
    refuse, accept = WSStream._send_error_response, WebSocket.accept

    async def refuse_and_wait(stream, status):
        await refuse(stream, status)
        if is_still_refusing:
            await trio.to_thread.run_sync(answered.wait, 60)

    async def wait_and_accept(socket, **options):
        await trio.to_thread.run_sync(refused.wait, 60)
        try:
            await accept(socket, **options)
        finally:
            answered.set()

    monkeypatch.setattr(WSStream, "_send_error_response", refuse_and_wait)
    monkeypatch.setattr(WebSocket, "accept", wait_and_accept)
    monkeypatch.setattr(server_module, "_SECONDS_AFTER_HANG_UP", 0.1)
    add("a.test")
    server = start()
    with request(server, "GET /", f"{UPGRADE}\r\nearly") as client:
        assert client.recv(12) == b"HTTP/1.1 400"
        wait_until(lambda: server.metric("clients") == 1)
        refused.set()
        assert answered.wait(60)
    wait_until(lambda: server.metric("clients") == 0)
    assert [each.message for each in caplog.records if each.levelname == "ERROR"] == []


def texts_from(server, route, extensions, count):
    """The first messages after the cursor in the route, and their bytes on the wire."""
    protocol, texts, received = WSConnection(ConnectionType.CLIENT), [""], 0
    with socket.create_connection(("127.0.0.1", server.http.base_url.port), 60) as client:
        client.sendall(protocol.send(Request("localhost", route, extensions=extensions)))
        while len(texts) <= count:
            protocol.receive_data(data := client.recv(65536))
            received += len(data)
            for event in protocol.events():
                assert not isinstance(event, CloseConnection), event
                if isinstance(event, TextMessage):
                    texts[-1] += event.data
                    texts += [""] * event.message_finished
    return texts[:count], received


def test_frames_of_each_size_with_each_kind_of_compression(start, add):
    add("first.test")
    server, rng = start(feed_window="9999d"), random.Random(0)
    cursor = server.json("/example.json")["cursor"]
    many = [f"{rng.randbytes(30).hex()}.test" for _ in range(2500)]
    names = [*([f"{n}.test"] for n in range(100)), many, ["last.test"]]
    add(*(entry(*each) for each in names))
    route = f"/domains-only?heartbeat=false&cursor={cursor}"
    plain, size = texts_from(server, route, [], len(names))
    assert [json.loads(text)["data"] for text in plain] == names
    for terms in ({}, {"server_no_context_takeover": True}, {"server_max_window_bits": 9}):
        texts, received = texts_from(server, route, [PerMessageDeflate(**terms)], len(names))
        assert texts == plain
        assert received < 0.8 * size
