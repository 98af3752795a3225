"""The CPU that the feed takes, against another installation's. Linux only.

A follower's commits are recorded once, and then replayed to each server as fast as it takes them.
So the figures hold on a busy machine too, and for a server that could not keep up.
"""

import argparse
import json
import os
import selectors
import shutil
import socket
import statistics
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import websocket

from benchmarks.follow import FIRST, Load, following, full_load
from benchmarks.support.measure import machine, report
from benchmarks.support.process import Process, running
from benchmarks.support.traffic import FOLDER, WATCHED_DOMAIN
from ctingest.disk import short_hash
from ctingest_demo.log import LoopbackLog
from tests.support.commands import free_port, status_of, wait_until

_RATE, _FILTERED, _CONNECTING = 3000, 100, 500
_LONGEST_WAIT = 120
_HANDSHAKE = (
    "GET / HTTP/1.1\r\nHost: {}\r\nUpgrade: websocket\r\nConnection: Upgrade\r\n"
    "Sec-WebSocket-Version: 13\r\nSec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==\r\n\r\n"
)


def record(table: Path, load: Callable[[], Load], rate: int, seconds: int, python: str) -> Path:
    """The table that a follower fills in that time. It is kept for later runs."""
    table = table.with_name(f"{table.name}-{short_hash(python)}")
    if not table.exists():
        print(f"Making {table}", flush=True)
        with following(load(), "--poll", 2, "--commit-every", 5, python=python) as follower:
            began = time.monotonic()
            while (elapsed := time.monotonic() - began) < seconds:
                follower.grow_to(int(rate * elapsed))
                time.sleep(0.1)
            follower.grow_to(rate * seconds)
            total = sum(log.size - FIRST for log in follower.logs)
            wait_until(lambda: follower.sample().rows == total)
            copy = table.with_suffix(".partial")
            shutil.copytree(follower.table, copy, dirs_exist_ok=True)
        copy.rename(table)
    return table


@dataclass(frozen=True)
class Replay:
    """A server whose table has only the first few commits of a recorded one."""

    address: str
    process: Process
    table: Path
    later: Sequence[Path]

    def commits(self) -> Iterator[int]:
        """Publish the later commits one by one, and give the number of new rows in each."""
        for path in self.later:
            os.link(path, self.table / "_delta_log" / path.name)
            yield new_rows(path)


def new_rows(commit: Path) -> int:
    added = (json.loads(line).get("add") for line in commit.read_text().splitlines())
    return sum(json.loads(a["stats"])["numRecords"] for a in added if a and a["dataChange"])


@contextmanager
def replaying(python: str, recorded: Path, commits: int) -> Iterator[Replay]:
    every = sorted(recorded.glob("_delta_log/[0-9]*.json"))
    with tempfile.TemporaryDirectory(dir=recorded.parent) as folder:
        table, address = Path(folder, "ct"), f"127.0.0.1:{free_port()}"
        shutil.copytree(recorded, table, ignore=shutil.ignore_patterns("_*"), copy_function=os.link)
        (table / "_delta_log").mkdir()
        for path in every[:commits]:
            os.link(path, table / "_delta_log" / path.name)
        flags = "--listen", address, "--feed-window", "9999d", "--max-clients", 1000
        with running(python, Path(folder), "serve", "--table", table, *flags) as process:
            wait_until(lambda: status_of(f"http://{address}/health") == 200)
            yield Replay(address, process, table, every[commits:])


@dataclass(frozen=True)
class Delivery:
    micros: float
    """Of the server's CPU, for each row."""
    first_message: float
    """The median of the seconds from a commit until its first message."""
    memory: int
    texts: Counter[int]
    """A hash of each message to the unfiltered client. A cursor's format may differ."""


def deliver(python: str, recorded: Path, route: str, filtered: int) -> Delivery:
    """Each commit waits until the clients have all of the one before."""
    # One in ten of the filters matches a certificate in 1,000, and the others match none.
    domains = [f"team{n}.example" if n % 10 else WATCHED_DOMAIN for n in range(filtered)]
    watchers, watched = domains.count(WATCHED_DOMAIN), f".{WATCHED_DOMAIN}".encode()
    with replaying(python, recorded, 1) as server, ExitStack() as stack:
        selector = stack.enter_context(selectors.DefaultSelector())
        for query in [*(f"q=.{domain}&" for domain in domains), ""]:
            url = f"ws://{server.address}{route}?{query}heartbeat=false"
            client = websocket.create_connection(url, skip_utf8_validation=True)
            stack.callback(client.shutdown)
            selector.register(client.sock, selectors.EVENT_READ, client)
        # `client` is now the unfiltered one.
        texts, cursors, waits = Counter[int](), set(), []
        memory, cpu = 0, server.process.cpu()
        for due in server.commits():
            began, received, owed = time.monotonic(), 0, 0
            while received < due or owed:
                ready = selector.select(_LONGEST_WAIT)
                assert ready, "some messages have not arrived, or a filter has passed too many"
                for key, _ in ready:
                    kind, frame = key.data.recv_data_frame(control_frame=True)
                    if kind != websocket.ABNF.OPCODE_TEXT:
                        continue
                    if key.data is not client:
                        owed -= 1
                        continue
                    if not received:
                        waits.append(time.monotonic() - began)
                    received += 1
                    owed += watchers * (watched in frame.data)
                    text, _, cursor = frame.data.rpartition(b'"cursor":')
                    texts[hash(text)] += 1
                    cursors.add(cursor)
            memory = max(memory, server.process.memory())
        micros = (server.process.cpu() - cpu) * 1e6 / texts.total()
    assert len(cursors) == texts.total(), "a message was repeated"
    return Delivery(micros, statistics.median(waits), memory, texts)


def messages(other: str, folder: Path, seconds: int, route: str) -> None:
    """Each server is measured on what its own follower has written."""
    load = partial(full_load, seconds, folder=folder)
    our_table, their_table = (
        record(folder / f"feed-{seconds}-seconds", load, _RATE, seconds, python)
        for python in (sys.executable, other)
    )
    for filtered in (0, _FILTERED):
        ours = deliver(sys.executable, our_table, route, filtered)
        theirs = deliver(other, their_table, route, filtered)
        print(
            f"{ours.texts.total():,} messages to a client, with {filtered} filtered ones beside it"
        )
        for name, found in (("this", ours), ("other", theirs)):
            print(
                f"  {name}: {found.micros:.0f} µs a row, or {found.micros * _RATE / 1e6:.2f} cores "
                f"at {_RATE:,} a second; {found.memory / 1e6:.0f} MB; "
                f"a commit's first message after {found.first_message:.2f} s"
            )
        report("  CPU against the other's", ours.micros / theirs.micros, most=0.33)
    assert deliver(sys.executable, their_table, route, 0).texts == theirs.texts, "messages differ"
    print("From the same table, both servers send the same messages.")


def connect_at_once(python: str, recorded: Path) -> tuple[int, float]:
    """How many clients were accepted in time, and the server's CPU seconds."""
    with replaying(python, recorded, sys.maxsize) as server, ExitStack() as stack:
        selector = stack.enter_context(selectors.DefaultSelector())
        host, port = server.address.split(":")
        accepted, cpu, deadline = 0, server.process.cpu(), time.monotonic() + _LONGEST_WAIT / 4
        for _ in range(_CONNECTING):
            client = stack.enter_context(socket.create_connection((host, int(port))))
            client.sendall(_HANDSHAKE.format(server.address).encode())
            selector.register(client, selectors.EVENT_READ, client)
        while selector.get_map() and (left := deadline - time.monotonic()) > 0:
            for key, _ in selector.select(left):
                accepted += key.data.recv(4096).startswith(b"HTTP/1.1 101")
                selector.unregister(key.data)
        return accepted, server.process.cpu() - cpu


def connections(other: str, folder: Path) -> None:
    costs = {}
    for logs in (2, 200):
        load = partial(Load.even, [LoopbackLog(4000 // logs, first=FIRST)] * logs)
        recorded = record(folder / f"feed-{logs}-logs", load, 400, 10, other)
        for name, python in (("this", sys.executable), ("other", other)):
            accepted, costs[name, logs] = connect_at_once(python, recorded)
            cost = f"{costs[name, logs]:.2f} CPU seconds"
            print(f"{logs} logs, {name}: {accepted} of {_CONNECTING} clients accepted, in {cost}")
    report("CPU with 200 logs against 2", costs["this", 200] / costs["this", 2], most=1.25)
    report("CPU with 200 logs against the other's", costs["this", 200] / costs["other", 200])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("other", help="the Python of another installation")
    parser.add_argument("--only", choices=("messages", "connections"))
    parser.add_argument("--seconds", type=int, default=20, help="of the follower's commits")
    parser.add_argument("--route", choices=("/", "/full-stream", "/domains-only"), default="/")
    parser.add_argument("--folder", type=Path, default=FOLDER, help="where the tables are kept")
    flags = parser.parse_args()
    print(machine(), flush=True)
    if flags.only != "connections":
        messages(flags.other, flags.folder.absolute(), flags.seconds, flags.route)
    if flags.only != "messages":
        connections(flags.other, flags.folder.absolute())


if __name__ == "__main__":
    main()
