"""`serve` with many searches at once. Linux only."""

import argparse
import json
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import httpx

from benchmarks.support.measure import ctingest, machine, report
from benchmarks.support.names import LARGE_DOMAIN, Names
from benchmarks.support.names_table import write_names_table
from benchmarks.using.index import first_names
from tests.support.commands import free_port, status_of, wait_until

_SEARCHERS = 8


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
    parser.add_argument("--rows", type=int, default=20_000_000)
    parser.add_argument("--folder", type=Path, help="keep the table here, for another run")
    flags = parser.parse_args()
    print(machine(), flush=True)
    with tempfile.TemporaryDirectory() as temporary:
        searches((flags.folder or Path(temporary)).absolute(), Names(flags.names), flags.rows)


if __name__ == "__main__":
    main()
