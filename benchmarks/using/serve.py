"""`serve` beside a busy follower with many clients, and with many searches at once. Linux only."""

import argparse
import json
import random
import re
import selectors
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import httpx
import websocket

from benchmarks.follow import FIRST, Load, following
from benchmarks.support.measure import ctingest, machine, report
from benchmarks.support.names import LARGE_DOMAIN, Names
from benchmarks.support.names_table import write_names_table
from benchmarks.using.index import first_names
from ctingest_demo.certificates import index_extension, make_entry
from ctingest_demo.log import LoopbackLog
from tests.support.commands import free_port, status_of, wait_until

_FILTERED, _LOGS, _SEARCHERS = 100, 6, 8
_PLACE = re.compile(r'"cert_index":(\d+).*"seen":([\d.]+).*"url":"([^"]+)"')


@contextmanager
def serving(table: Path) -> Iterator[tuple[str, int]]:
    """Its address and its process's id."""
    address = f"127.0.0.1:{free_port()}"
    words = ["serve", "-q", "--table", table, "--listen", address]
    with subprocess.Popen([sys.executable, "-m", "ctingest", *words]) as process:
        try:
            wait_until(lambda: status_of(f"http://{address}/health") == 200)
            yield address, process.pid
        finally:
            process.terminate()


def memory_of(pid: int) -> int:
    """With its children's."""
    children = Path(f"/proc/{pid}/task").glob("*/children")
    own = int(re.findall(r"VmRSS:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[0]) * 1024
    return own + sum(memory_of(int(c)) for path in children for c in path.read_text().split())


def cpu_of(pid: int) -> float:
    return (
        sum(map(int, Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:13])) / 100
    )


def recent_log(count: int, *, tiled: bool) -> LoopbackLog:
    """Each filtered client is due one entry in a thousand."""
    rng, now, entries = random.Random(tiled), round(time.time() * 1000), []
    for number in range(count):
        extension = index_extension(FIRST + number) if tiled else b""
        entries.append(
            make_entry(rng, now, extension, [f"host{number}.team{number % 1000}.example"])
        )
    return LoopbackLog(entries, tiled=tiled, first=FIRST)


@dataclass
class Reader:
    socket: websocket.WebSocket
    due: Sequence[int]
    """In each log."""
    received: list[tuple[str, int]] = field(default_factory=list)
    delays: list[float] = field(default_factory=list)

    @property
    def is_done(self) -> bool:
        return len(self.received) >= len(self.due) * _LOGS

    def read(self) -> None:
        kind, frame = self.socket.recv_data_frame(control_frame=True)
        if kind == websocket.ABNF.OPCODE_TEXT:
            index, committed_at, log = _PLACE.search(frame.data[-600:].decode()).groups()
            self.received.append((log, int(index) - FIRST))
            self.delays.append(time.time() - float(committed_at))


def feed(rate: int, seconds: int) -> None:
    each = rate * seconds // _LOGS
    flags = "--poll", 1, "--commit-every", 2
    logs = [recent_log(each, tiled=tiled) for tiled in (False, True)] * (_LOGS // 2)
    with (
        following(Load.even(logs), *flags) as follower,
        serving(follower.table) as (address, pid),
    ):

        def connect(query: str, due: Sequence[int]) -> Reader:
            url = f"ws://{address}/{query}{'&' if '?' in query else '?'}heartbeat=false"
            return Reader(websocket.create_connection(url, skip_utf8_validation=True), due)

        stopped, readers = connect("", range(each)), [connect("", range(each))]
        readers += [connect(f"?q=.team{n}.example", range(n, each, 1000)) for n in range(_FILTERED)]
        selector, memory = selectors.DefaultSelector(), []
        for reader in readers:
            selector.register(reader.socket.sock, selectors.EVENT_READ, reader)
        began, cpu = time.monotonic(), cpu_of(pid)
        while not all(reader.is_done for reader in readers):
            follower.grow_to(int(rate * min(elapsed := time.monotonic() - began, seconds)))
            assert elapsed < 5 * seconds, "some messages have not arrived"
            if len(memory) < elapsed:
                memory.append(memory_of(pid))
            for key, _ in selector.select(0.05):
                key.data.read()
        cores = (cpu_of(pid) - cpu) / elapsed
        while not stopped.is_done:
            stopped.read()
        peak = max(*memory, memory_of(pid))
    for reader in (*readers, stopped):
        assert sorted(reader.received) == sorted(
            (log.url, n) for log in follower.logs for n in reader.due
        )
    delays, fifth = [delay for reader in readers for delay in reader.delays], len(memory) // 5
    print(
        f"{rate:,} entries a second: no client lost or repeated any; serve used {cores:.2f} cores"
    )
    slow = statistics.quantiles(delays, n=100)[98]
    report(f"  seconds until 99% of {len(delays):,} messages had arrived", slow, most=2)
    print(f"  the median was {statistics.median(delays):.2f} s")
    report("  peak GB", peak / 1e9, most=1)
    growth = max(memory[-fifth:]) / max(memory[2 * fifth : 3 * fifth])
    report("  peak memory, the last fifth against the third", growth, most=1.1)


def seconds_of_pages(http: httpx.Client) -> Iterator[float]:
    page = {"next_cursor": ""}
    while "next_cursor" in page:
        began = time.monotonic()
        parameters = {"q": f".{LARGE_DOMAIN}", "limit": 500, "cursor": page["next_cursor"]}
        page = http.get("/api/query/certs", params=parameters).raise_for_status().json()
        yield time.monotonic() - began


def searches(folder: Path, names: Names, rows: int) -> None:
    if not (table := folder / f"names-{rows}").exists():
        write_names_table(table, rows, names)
    ctingest("index", "--table", table)
    domains = [f".{name}" for name in first_names(names, rows, 800)]
    with serving(table) as (address, pid), ThreadPoolExecutor(_SEARCHERS) as threads:
        http = httpx.Client(base_url=f"http://{address}", trust_env=False, timeout=60)

        def search(domain: str) -> float:
            began = time.monotonic()
            reply = http.get("/api/query/certs", params={"q": domain})
            assert json.loads(reply.content)["results"]
            return time.monotonic() - began

        list(threads.map(search, domains[:200]))  # which starts the processes
        alone, times = list(map(search, domains[200:300])), list(threads.map(search, domains[300:]))
        pages, memory = list(seconds_of_pages(http)), memory_of(pid)
    first, last = (statistics.median(part) * 1000 for part in (pages[:10], pages[-10:]))
    print(f"{len(pages)} pages of one domain: {first:.0f} ms at the start, {last:.0f} at the end")
    print(f"one client: median {statistics.median(alone) * 1000:.0f} ms; {memory / 1e9:.2f} GB")
    slow, median = statistics.quantiles(times, n=20)[18], statistics.median(times)
    report(
        f"{_SEARCHERS} clients: median {median * 1000:.0f} ms, and 95% within",
        slow * 1000,
        most=250,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", type=Path, help="real names, one on each line, in gzip")
    parser.add_argument("--only", choices=("feed", "searches"))
    parser.add_argument("--rate", type=int, default=1000, help="entries a second")
    parser.add_argument("--seconds", type=int, default=180)
    parser.add_argument("--rows", type=int, default=20_000_000)
    parser.add_argument("--folder", type=Path, help="keep the table here, for another run")
    flags = parser.parse_args()
    print(machine(), flush=True)
    if flags.only != "searches":
        feed(flags.rate, flags.seconds)
    if flags.only != "feed":
        with tempfile.TemporaryDirectory() as temporary:
            searches((flags.folder or Path(temporary)).absolute(), Names(flags.names), flags.rows)


if __name__ == "__main__":
    main()
