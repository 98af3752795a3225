import json
import os
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from multiprocessing.connection import Pipe
from pathlib import Path

import httpx
import pytest
import trio
import websocket

from ctingest import Client
from ctingest_serve.queries import pool, worker
from tests.support.commands import free_port, status_of, wait_until
from tests.support.named import issued


class Stream:
    def __init__(self, url, **options):
        self.socket = websocket.create_connection(
            url, timeout=60, skip_utf8_validation=True, **options
        )

    def read(self, count):
        return [json.loads(self.socket.recv()) for _ in range(count)]

    def indexes(self, count):
        return [message["data"]["cert_index"] for message in self.read(count)]

    def names(self, count):
        return [message["data"]["leaf_cert"]["all_domains"][0] for message in self.read(count)]

    def close_code(self):
        kind, data = self.socket.recv_data()
        assert kind == websocket.ABNF.OPCODE_CLOSE
        return int.from_bytes(data[:2])


@dataclass
class Server:
    url: str
    http: httpx.Client
    resources: ExitStack
    client: Client

    def get(self, path, status=200, headers=None, **parameters):
        reply = self.http.get(path, params=parameters or None, headers=headers)
        assert reply.status_code == status, reply.text
        return reply

    def json(self, path, **parameters):
        return self.get(path, **parameters).json()

    def error(self, path, status, **parameters):
        return self.get(path, status, **parameters).json()["error"]

    def stream(self, path="/", *, as_is=False, **options):
        """Unless it is `as_is`, no heartbeat comes between the messages of a slow test."""
        if not (as_is or "heartbeat" in path):
            path += f"{'&' if '?' in path else '?'}heartbeat=false"
        stream = Stream(self.url.replace("http", "ws") + path, **options)
        self.resources.callback(stream.socket.shutdown)
        return stream

    def refusal_of_stream(self, path="/", **options):
        with pytest.raises(websocket.WebSocketBadStatusException) as caught:
            self.stream(path, **options)
        return caught.value.status_code

    def metric(self, name):
        lines = self.get("/metrics").text.splitlines()
        return next(float(x.split()[1]) for x in lines if x.startswith(f"ctingest_serve_{name} "))

    def stop(self):
        self.resources.close()


class ThreadWorker(pool._WorkerProcess):
    """A query worker on a thread, since a process takes longer to start than most tests do."""

    is_alive = True

    @classmethod
    async def start(cls, settings):
        ours, theirs = Pipe()
        ours.send(settings)
        with theirs:
            thread = threading.Thread(target=worker.work, args=[os.dup(theirs.fileno())])
        thread.start()
        return cls(thread, ours, None)

    async def kill(self):
        self.connection.close()
        with trio.CancelScope(shield=True):
            await trio.to_thread.run_sync(self.process.join)


@pytest.fixture
def processes():
    """With this, queries run in real processes."""


@pytest.fixture
def start(monkeypatch, request):
    """Run `serve` on a thread of this process."""
    if "processes" not in request.fixturenames:
        monkeypatch.setattr(pool, "_WorkerProcess", ThreadWorker)
    # Half of the tests make no query.
    monkeypatch.setattr(pool.Pool, "warm_up", partial(trio.sleep, 0))
    servers = []

    def run(port=None, **settings):
        port, client, stack = port or free_port(), Client(**settings), ExitStack()
        url = f"http://127.0.0.1:{port}"
        http = stack.enter_context(
            httpx.Client(base_url=url, trust_env=False, timeout=90, verify=False)
        )
        result = stack.enter_context(ThreadPoolExecutor()).submit(client.serve, listen=port)
        stack.callback(result.result, 60)
        stack.callback(client.interrupt)
        servers.append(Server(url, http, stack, client))
        wait_until(lambda: result.done() or status_of(f"{url}/health"))
        return servers[-1]

    yield run
    for server in servers:
        server.stop()


@pytest.fixture(autouse=True)
def ages_count_from_now(monkeypatch):
    """The feed goes by an entry's age, and the suite may have started long ago."""
    monkeypatch.setattr("tests.support.named._STARTED", time.time())


def store(log, entries, **settings):
    for each in entries:
        log.append(issued(each) if isinstance(each, str) else each)
    Client(**settings).run(log=log.url, from_=0)
    return log


@pytest.fixture
def add(serve, shared):
    """Log some entries, each of which may be given by its name, store them, and return the log.

    Most tests begin with a table of one name, which is built once and copied.
    """
    growing = None

    def run(*entries, log=None, **settings):
        nonlocal growing
        if log:
            return store(log, entries, **settings)
        is_first = not (growing or settings or Path("ct-table").exists())
        if is_first and entries in (("a.test",), ("first.test",)):
            growing = shared(lambda serve, names: store(serve([]), names), entries)
        else:
            growing = store(growing or serve([]), entries, **settings)
        return growing

    return run


@pytest.fixture
def watch(add):
    """Store some entries, and check them against the file `list`. Returns their log."""
    Path("list").write_text("~.corp.test\n")

    def run(*entries, **settings):
        log = add(*entries)
        Client().watch(watchlist="list", **settings)
        return log

    return run


HANGING = """
import os, pathlib
from ctingest_serve.queries import paging

async def hang_or_search(snapshot, query, after, search=paging.search):
    if query.patterns == ["hang"]:
        pathlib.Path("pid.new").write_text(str(os.getpid()))
        os.rename("pid.new", "pid")
        while True:
            pass
    return await search(snapshot, query, after)

if os.getpid() != %d:
    paging.search = hang_or_search
"""


@pytest.fixture
def hanging(processes):
    """With the plugin hang.py, a search for `hang` never ends. This returns its process's id."""
    Path("hang.py").write_text(HANGING % os.getpid())

    def wait():
        wait_until(Path("pid").exists)
        return int(Path("pid").read_text())

    return wait
