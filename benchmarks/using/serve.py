"""Lookups through the API, alone and many at once, beside another version's. Linux only."""

import argparse
import math
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import httpx

from benchmarks.support.measure import ctingest, machine, report
from benchmarks.support.names import LARGE_DOMAIN, Names
from benchmarks.support.names_table import write_names_table
from benchmarks.using.index import first_names
from ctingest.disk import short_hash
from tests.support.commands import free_port, status_of, wait_until

_SEARCHERS = 8
# The versions take turns, so that both meet the same load on the machine.
_WARMING, _ROUNDS, _ALONE, _TOGETHER = 200, 10, 12, 48
_TARGETS = {"one client, median": 0.5, f"{_SEARCHERS} clients, 95%": 0.33}


@contextmanager
def serving(table: Path, python: str = sys.executable) -> Iterator[tuple[str, int]]:
    """Its address and its process's id."""
    address = f"127.0.0.1:{free_port()}"
    words = ["serve", "-q", "--table", table, "--listen", address]
    with subprocess.Popen([python, "-Pm", "ctingest", *words]) as process:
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
    """In seconds, with its children's."""
    children = Path(f"/proc/{pid}/task").glob("*/children")
    ticks = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:15]
    own = sum(map(int, ticks)) / os.sysconf("SC_CLK_TCK")
    return own + sum(cpu_of(int(c)) for path in children for c in path.read_text().split())


def seconds_of_pages(http: httpx.Client) -> Iterator[float]:
    page = {"next_cursor": ""}
    while "next_cursor" in page:
        began = time.monotonic()
        parameters = {"q": f".{LARGE_DOMAIN}", "limit": 500, "cursor": page["next_cursor"]}
        page = http.get("/api/query/certs", params=parameters).raise_for_status().json()
        yield time.monotonic() - began


@dataclass
class Server:
    http: httpx.Client
    pid: int
    alone: list[float] = field(default_factory=list)
    together: list[float] = field(default_factory=list)
    cpu: float = 0
    answers: dict[str, list[tuple[str, int]]] = field(default_factory=dict)

    def search(self, domain: str) -> float:
        began = time.monotonic()
        reply = self.http.get("/api/query/certs", params={"q": domain})
        seconds, rows = time.monotonic() - began, reply.raise_for_status().json()["results"]
        self.answers[domain] = [(row["source_url"], row["cert_index"]) for row in rows]
        assert rows
        return seconds

    def take_turn(self, domains: list[str], threads: ThreadPoolExecutor) -> None:
        before = cpu_of(self.pid)
        self.alone += map(self.search, domains[:_ALONE])
        self.together += threads.map(self.search, domains[_ALONE:])
        self.cpu += cpu_of(self.pid) - before

    def milliseconds(self) -> dict[str, float]:
        seconds = {
            "one client, median": statistics.median(self.alone),
            f"{_SEARCHERS} clients, 95%": statistics.quantiles(self.together, n=20)[18],
            f"{_SEARCHERS} clients, median": statistics.median(self.together),
            "CPU for a lookup": self.cpu / (len(self.alone) + len(self.together)),
        }
        return {what: value * 1000 for what, value in seconds.items()}


def indexed_tables(folder: Path, names: Names, rows: int, other: str | None) -> dict[str, Path]:
    """For each version's Python, ours first. Each lays the same rows out in its own way."""
    tables = {sys.executable: folder / f"names-{rows}"}
    if other:
        tables[other] = folder / f"names-{rows}-{short_hash(other)}"
    for python, table in tables.items():
        if not table.exists():
            write_names_table(table, rows, names, python)
        ctingest("index", "--table", table, python=python)
    return tables


def searches(tables: dict[str, Path], domains: list[str], *, with_pages: bool) -> None:
    with ExitStack() as stack, ThreadPoolExecutor(_SEARCHERS) as threads:
        servers = []
        for python, table in tables.items():
            address, pid = stack.enter_context(serving(table, python))
            # A server closes an idle connection after about as long as the other one's turn.
            url, limits = f"http://{address}", httpx.Limits(keepalive_expiry=1)
            http = httpx.Client(base_url=url, limits=limits, trust_env=False, timeout=60)
            servers.append(server := Server(stack.enter_context(http), pid))
            list(threads.map(server.search, domains[:_WARMING]))  # which starts the processes
        for at in range(_WARMING, len(domains), _ALONE + _TOGETHER):
            for server in servers:
                server.take_turn(domains[at : at + _ALONE + _TOGETHER], threads)
        ours, *others = servers
        if with_pages:
            pages = list(seconds_of_pages(ours.http))
            first, last = (statistics.median(part) * 1000 for part in (pages[:10], pages[-10:]))
            print(f"{len(pages)} pages of one domain: {first:.0f} ms at first, {last:.0f} at last")
        print(f"memory: {memory_of(ours.pid) / 1e9:.2f} GB")
    for what, value in ours.milliseconds().items():
        print(f"{what}: {value:.1f} ms")
        for other in others:
            assert other.answers == ours.answers
            theirs, target = other.milliseconds()[what], _TARGETS.get(what, math.inf)
            report(f"  relative to the other version's {theirs:.1f}", value / theirs, most=target)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", type=Path, help="real names, one on each line, in gzip")
    parser.add_argument("--against", metavar="PYTHON", help="of another installation of ctingest")
    parser.add_argument("--rows", type=int, default=20_000_000)
    parser.add_argument("--folder", type=Path, help="keep the tables here, for another run")
    parser.add_argument(
        "--no-pages", action="store_true", help="do not page through a large domain"
    )
    flags = parser.parse_args()
    print(machine(), flush=True)
    names, count = Names(flags.names), _WARMING + _ROUNDS * (_ALONE + _TOGETHER)
    domains = [f".{name}" for name in first_names(names, flags.rows, count)]
    with tempfile.TemporaryDirectory() as temporary:
        folder = (flags.folder or Path(temporary)).absolute()
        tables = indexed_tables(folder, names, flags.rows, flags.against)
        searches(tables, domains, with_pages=not flags.no_pages)


if __name__ == "__main__":
    main()
