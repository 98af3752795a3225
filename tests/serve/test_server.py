"""How connections are compressed, and how they end, whichever side ends them."""

import json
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
from wsproto.events import Request, TextMessage
from wsproto.extensions import PerMessageDeflate

from ctingest_demo.certificates import make_entries
from ctingest_serve import server as server_module
from ctingest_serve.feed import chunk
from ctingest_serve.web import streams
from tests.support.commands import wait_until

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


def test_a_client_that_asks_for_compression_gets_it(start, add):
    add("first.test")
    server, names = start(), [f"{n}.test" for n in range(100)]
    protocol, texts, received = WSConnection(ConnectionType.CLIENT), [""], 0
    with socket.create_connection(("127.0.0.1", server.http.base_url.port), 60) as client:
        asking = Request("localhost", "/?heartbeat=false", extensions=[PerMessageDeflate()])
        client.sendall(protocol.send(asking))
        protocol.receive_data(client.recv(65536))
        add(*names)
        while len(texts) <= len(names):
            protocol.receive_data(data := client.recv(65536))
            received += len(data)
            for event in protocol.events():
                if isinstance(event, TextMessage):
                    texts[-1] += event.data
                    texts += [""] * event.message_finished
    leaves = [json.loads(text)["data"]["leaf_cert"] for text in texts[:-1]]
    assert [leaf["all_domains"][0] for leaf in leaves] == names
    assert received < sum(map(len, texts)) / 2
