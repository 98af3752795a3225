"""How soon `follow` makes an entry queryable, and its memory on 64 busy logs. Linux only."""

import argparse
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pyarrow as pa
from deltalake import DeltaTable

from benchmarks.measure import machine
from ctingest_demo.certificates import make_entries
from ctingest_demo.log import LoopbackLog


@contextmanager
def following(
    count: int, each: int, *flags: object
) -> Iterator[tuple[list[LoopbackLog], str, int]]:
    """Empty logs of both protocols that can grow to `each` entries, and a follower of them."""
    entries = {tiled: make_entries(each, tiled=tiled) for tiled in (False, True)}
    with ExitStack() as stack:
        table = stack.enter_context(tempfile.TemporaryDirectory())
        logs = [
            stack.enter_context(LoopbackLog(entries[n % 2], tiled=bool(n % 2)))
            for n in range(count)
        ]
        for log in logs:
            log.tree = logs[log.tiled].tree
            log.head(each)
            log.size = 0
        named = [word for log in logs for word in ("--log", log.url)]
        command = [sys.executable, "-m", "ctingest", "follow", "-q", "--table", table, *named]
        follower = stack.enter_context(
            subprocess.Popen([*command, "--from", "0", *map(str, flags)])
        )
        stack.callback(follower.terminate)
        while not all(log.requests for log in logs):
            time.sleep(0.1)
        yield logs, table, follower.pid


def rows_in(table: str) -> int:
    return sum(pa.table(DeltaTable(table).get_add_actions())["num_records"].to_pylist())


def latency(seconds: int) -> None:
    with following(1, 1000 * seconds, "--poll", 1, "--commit-every", 1) as ((log,), table, _):
        began, covered, delays = time.monotonic(), [], []
        while len(delays) < 1000 * seconds:
            now = time.monotonic()
            log.size = min(int((now - began) * 1000), 1000 * seconds)
            covered += [now] * (log.size - len(covered))
            stored, now = rows_in(table), time.monotonic()
            delays += [now - moment for moment in covered[len(delays) : stored]]
            time.sleep(0.05)
    slow = statistics.quantiles(delays, n=100)[98]
    print(f"99% of entries could be queried within {slow:.1f} s (target: 3)")


def memory(seconds: int) -> None:
    rate, samples = 5000 / 64, []
    with following(64, int(rate * seconds)) as (logs, table, pid):
        began = time.monotonic()
        while (elapsed := time.monotonic() - began) < seconds:
            for log in logs:
                log.size = int(rate * elapsed)
                log.requests.clear()
            samples.append(
                int(re.findall(r"VmRSS:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[0])
            )
            time.sleep(0.25)
        behind = (sum(log.size for log in logs) - rows_in(table)) / 5000
    fifth = len(samples) // 5
    peaks = ", ".join(
        f"{max(samples[n * fifth : (n + 1) * fifth]) * 1024 / 1e6:,.0f}" for n in range(5)
    )
    print(f"64 logs, 5,000 entries a second: {behind:.0f} s behind at the end")
    print(f"peak MB in each fifth of {seconds} s: {peaks} (target: flat, under 1,500)")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=int, default=400, help="length of the memory run")
    print(machine(), flush=True)
    latency(40)
    memory(parser.parse_args().seconds)
