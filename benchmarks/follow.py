"""What `follow` costs on 48 busy logs, and how soon it makes an entry queryable. Linux only."""

import argparse
import json
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from bisect import bisect
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import lru_cache, partial
from pathlib import Path

import pyarrow as pa
from deltalake import DeltaTable

from benchmarks.support import discard
from benchmarks.support.measure import machine, report
from ctingest_demo.certificates import LogEntry, make_entries
from ctingest_demo.log import LoopbackLog, parse_request
from ctingest_demo.server import Reply

RATE = 4000
TILES = 0
PAGE_SIZES = [32] * 12 + [256] * 6 + [1000] * 6 + [TILES] * 24
# Proofs are as long as in a real log.
FIRST = 1_234_567_168


class Replica(LoopbackLog):
    """A log with its own key and size. It shares the rest, and rendered replies, with others."""

    def __init__(self, original: LoopbackLog) -> None:
        super().__init__([], tiled=original.tiled, first=FIRST, page_size=original.page_size)
        self.tree, self._original = original.tree, original
        self.was_polled = False

    def answer(self, target: str, headers: Mapping[str, str]) -> Reply:
        if parse_request(target, headers).kind == "head":
            self.was_polled = True
            self.requests.clear()
            return super().answer(target, headers)
        return rendered(self._original, target)


@lru_cache(maxsize=512)
def rendered(log: LoopbackLog, target: str) -> Reply:
    log.requests.clear()
    return log.answer(target, {})


@dataclass(frozen=True)
class Sample:
    rows: int
    cpu: float
    memory: int


@dataclass(frozen=True)
class Follower:
    logs: list[Replica]
    table: Path
    pid: int

    def grow_to(self, entries: int) -> None:
        for log in self.logs:
            log.size = FIRST + entries // len(self.logs)

    def sample(self) -> Sample:
        """The rows are from the state file, which is cheaper to read than the table."""
        states = [json.loads(path.read_text()) for path in self.table.glob("*/follower/[!.]*.json")]
        tops = [log["current_index"] for state in states for log in state["logs"].values()]
        ticks = self._proc("stat").rpartition(")")[2].split()[11:13]
        cpu = sum(map(int, ticks)) / os.sysconf("SC_CLK_TCK")
        return Sample(sum(top - FIRST for top in tops), cpu, self._figure("status", "VmRSS") * 1024)

    def bytes_written(self) -> int:
        """To any file. What is sent to a socket is not counted."""
        return self._figure("io", "wchar")

    def live_files(self) -> pa.Table:
        return pa.table(DeltaTable(self.table).get_add_actions())

    def _proc(self, name: str) -> str:
        return Path(f"/proc/{self.pid}/{name}").read_text()

    def _figure(self, name: str, key: str) -> int:
        return int(re.findall(rf"{key}:\s*(\d+)", self._proc(name))[0])


@contextmanager
def following(
    page_sizes: Sequence[int],
    entries: int,
    *flags: object,
    make: Callable[..., list[LogEntry]] = make_entries,
    python: str = sys.executable,
) -> Iterator[Follower]:
    """Logs that can grow by `entries` in all, and a follower that is at their heads."""
    each = entries // len(page_sizes)
    made = {
        tiled: LoopbackLog(make(each, tiled=tiled, first=FIRST), first=FIRST)
        for tiled in {size == TILES for size in page_sizes}
    }
    originals = {}
    for size in set(page_sizes):
        log = made[size == TILES]
        log.tree.root(0, log.size)
        originals[size] = LoopbackLog(log.entries, tiled=size == TILES, first=FIRST, page_size=size)
        originals[size].tree = log.tree
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        logs = [stack.enter_context(Replica(originals[size])) for size in page_sizes]
        operator = {
            "name": "Loopback",
            "logs": [log.listing() for log in logs if not log.tiled],
            "tiled_logs": [log.listing() for log in logs if log.tiled],
        }
        (folder / "logs.json").write_text(json.dumps({"operators": [operator]}))
        words = ["follow", "-q", "--table", "ct", "--log-list", "logs.json", "--logs", "all"]
        words += ["--verify", "strict", "--from", str(FIRST), *map(str, flags)]
        process = subprocess.Popen([python, "-m", "ctingest", *words], cwd=folder)
        stack.enter_context(process)
        stack.callback(process.terminate)
        while not all(log.was_polled for log in logs):
            assert process.poll() is None, "the follower has stopped"
            time.sleep(0.1)
        yield Follower(logs, folder / "ct", process.pid)


def under_load(follower: Follower, began: float, until: float) -> list[Sample]:
    samples = []
    while (elapsed := time.monotonic() - began) < until:
        follower.grow_to(int(RATE * elapsed))
        samples.append(follower.sample())
        time.sleep(0.1)
    return samples


def entries_a_cpu_second(samples: list[Sample]) -> float:
    """From the first commit to the last, which leaves out start-up and any unfinished work."""
    commits = sorted({s.rows: s for s in reversed(samples) if s.rows}.items())
    assert len(commits) > 1, "there were too few commits; raise --seconds"
    (_, first), (_, last) = commits[0], commits[-1]
    return (last.rows - first.rows) / (last.cpu - first.cpu)


def latency(seconds: int, *flags: object) -> None:
    total, flags = 1000 * seconds, ("--poll", 1, "--commit-every", 1, *flags)
    with following([1000], total, *flags) as follower:
        began, covered, delays = time.monotonic(), [], []
        while len(delays) < total:
            now = time.monotonic()
            follower.grow_to(size := min(int((now - began) * 1000), total))
            covered += [now] * (size - len(covered))
            stored, now = sum(follower.live_files()["num_records"].to_pylist()), time.monotonic()
            delays += [now - moment for moment in covered[len(delays) : stored]]
            time.sleep(0.05)
    slow = statistics.quantiles(delays, n=100)[98]
    report("seconds until 99% of entries could be queried", slow, most=3)


def cpu(seconds: int, *flags: object) -> None:
    with following(PAGE_SIZES, RATE * seconds, *flags) as follower:
        samples = under_load(follower, time.monotonic(), seconds)
    report("entries a CPU-second", entries_a_cpu_second(samples), least=15_000)
    report("peak GB", max(sample.memory for sample in samples) / 1e9, most=1)


def endurance(seconds: int, *flags: object) -> None:
    with following(PAGE_SIZES, RATE * seconds, "--commit-every", 2, *flags) as follower:
        began, samples, peaks = time.monotonic(), [], []
        for fifth in range(1, 6):
            more = under_load(follower, began, seconds * fifth / 5)
            samples += more
            peaks.append(max(sample.memory for sample in more))
            written, files = follower.bytes_written(), follower.live_files()
            print(f"fifth {fifth}: peak {peaks[-1] / 1e6:,.0f} MB, {len(files):,} live files")
    behind = seconds - samples[-1].rows / RATE
    print(f"{entries_a_cpu_second(samples):,.0f} entries a CPU-second, {behind:.0f} s behind")
    report("peak GB", max(peaks) / 1e9, most=1)
    report("peak memory, the last fifth against the third", peaks[4] / peaks[2], most=1.1)
    report(
        "bytes written for each live one", written / sum(files["size_bytes"].to_pylist()), most=4
    )


def replica(seconds: int, *flags: object) -> None:
    """Two followers side by side, so that a change in the machine's speed falls on both."""
    also = ("--plugin", discard.__file__, "--also", "discard:times")
    with (
        following(PAGE_SIZES, RATE * seconds, *flags) as alone,
        following(PAGE_SIZES, RATE * seconds, *also, *flags) as feeding,
        ThreadPoolExecutor() as threads,
    ):
        load = partial(under_load, began=time.monotonic(), until=seconds)
        rates = [entries_a_cpu_second(each) for each in threads.map(load, (alone, feeding))]
        history = list(DeltaTable(feeding.table).history())
        arrivals = list(map(float, (feeding.table.parent / "times").read_text().split()))
    commits = sorted(each["timestamp"] / 1000 for each in history if each["operation"] == "WRITE")
    delays = [at - commits[bisect(commits, at) - 1] for at in arrivals]
    report("CPU with a replica that discards, against none", rates[0] / rates[1], most=1.2)
    report("seconds from a commit until its last row has arrived", max(delays), most=1)


MEASUREMENTS = {
    "replica": (replica, 200),
    "latency": (latency, 40),
    "cpu": (cpu, 300),
    "endurance": (endurance, 1800),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other flags go to `follow`.")
    parser.add_argument("--only", choices=MEASUREMENTS, help="default: latency and cpu")
    parser.add_argument("--seconds", type=int, help="default: 200, 40, 300 and 1800, in that order")
    parser.add_argument("--catalog", action="store_true", help="use a SQLite catalog")
    options, flags = parser.parse_known_args()
    if options.catalog:
        flags += ["--catalog", "sqlite:///catalog.db"]
    print(machine(), flush=True)
    for name in [options.only] if options.only else ["latency", "cpu"]:
        measure, seconds = MEASUREMENTS[name]
        measure(options.seconds or seconds, *flags)


if __name__ == "__main__":
    main()
