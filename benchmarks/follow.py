"""What `follow` costs on 48 busy logs, and how soon it makes an entry queryable. Linux only."""

import argparse
import json
import statistics
import sys
import tempfile
import time
from bisect import bisect
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
from deltalake import DeltaTable

from benchmarks.support import discard
from benchmarks.support.measure import machine, report
from benchmarks.support.process import Process, running
from benchmarks.support.served import TrafficLog
from benchmarks.support.tables import live_bytes, live_files
from benchmarks.support.traffic import FOLDER, Traffic
from ctingest_demo.log import LoopbackLog, parse_request
from ctingest_demo.server import Reply
from ctingest_demo.sharing import write_log_list

RATE = 4000
HOURS = 12.0
# Proofs are as long as in a real log.
FIRST = 1_234_567_168

# Of the 24 logs that are not static.
_PAGE_SIZES = (32, 256, 32, 1000)


@dataclass(frozen=True)
class Load:
    """Logs with all the entries that they are to have, and the order in which those appear."""

    logs: Sequence[LoopbackLog]
    positions: Sequence[np.ndarray]
    """For each log, where each of its entries comes among those of all the logs."""

    @classmethod
    def even(cls, logs: Sequence[LoopbackLog]) -> "Load":
        """The logs grow in step."""
        return cls(logs, [np.arange(1, log.size - FIRST + 1) * len(logs) - 1 for log in logs])


def full_load(
    seconds: int,
    hours: float = HOURS,
    folder: Path = FOLDER,
    names: Path | None = None,
    rows: int = 0,
) -> Load:
    """48 logs that share certificates, with timestamps that span `hours` however short the run.

    So even the slowest log publishes its copies during the run, and most rows are compacted.
    """
    # The extra rows are never published. They include the late ones that trail for days.
    rows = rows or RATE * seconds * 5 // 4
    traffic = Traffic(rows, 48, rate=rows / hours / 3600, folder=folder, names=names, first=FIRST)
    published = [own["published"] for own in traffic.submissions]
    in_order = np.sort(np.concatenate(published))
    return Load(
        [TrafficLog(traffic, n, _PAGE_SIZES[n // 2 % 4]) for n in range(traffic.logs)],
        [np.searchsorted(in_order, times) for times in published],
    )


class GrowingLog(LoopbackLog):
    """A log with its own key and size. It shares its entries and their tree with another."""

    def __init__(self, whole: LoopbackLog) -> None:
        super().__init__([], tiled=whole.tiled, first=FIRST, page_size=whole.page_size)
        self.tree, self._whole = whole.tree, whole
        self.tree.root(0, whole.size)
        self.was_polled = False

    def answer(self, target: str, headers: Mapping[str, str]) -> Reply:
        if parse_request(target, headers).kind == "head":
            self.was_polled = True
            self.requests.clear()
            self._whole.requests.clear()
            return super().answer(target, headers)
        return self._whole.answer(target, headers)


@dataclass(frozen=True)
class Sample:
    rows: int
    cpu: float
    memory: int


@dataclass(frozen=True)
class Follower:
    logs: list[GrowingLog]
    load: Load
    table: Path
    process: Process

    def grow_to(self, entries: int) -> None:
        for log, positions in zip(self.logs, self.load.positions, strict=True):
            log.size = FIRST + int(np.searchsorted(positions, entries))

    def sample(self) -> Sample:
        rows = sum(index - FIRST for index in current_indexes(self.table).values())
        return Sample(rows, self.process.cpu(), self.process.memory())

    def bytes_first_committed(self) -> int:
        """Of the files that brought new rows, as opposed to those that compaction wrote."""
        commits = (path.read_text() for path in self.table.glob("_delta_log/[0-9]*.json"))
        added = (json.loads(line).get("add") for text in commits for line in text.splitlines())
        return sum(each["size"] for each in added if each and each["dataChange"])


def current_indexes(table: Path) -> dict[str, int]:
    """Read each log's next index from the state file, which is cheaper than the table."""
    states = [json.loads(path.read_text()) for path in table.glob("*/follower/[!.]*.json")]
    return {url: log["current_index"] for state in states for url, log in state["logs"].items()}


@contextmanager
def following(load: Load, *flags: object, python: str = sys.executable) -> Iterator[Follower]:
    """Logs that are still empty, and a follower that has polled them all."""
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        logs = [stack.enter_context(GrowingLog(whole)) for whole in load.logs]
        write_log_list(folder / "logs.json", logs)
        words = ("follow", "--table", "ct", "--log-list", "logs.json", "--logs", "all")
        words += ("--verify", "strict", "--from", FIRST, *flags)
        process = stack.enter_context(running(python, folder, *words))
        while not all(log.was_polled for log in logs):
            process.check_running()
            time.sleep(0.1)
        yield Follower(logs, load, folder / "ct", process)


def under_load(follower: Follower, began: float, until: float) -> list[Sample]:
    samples = []
    while (elapsed := time.monotonic() - began) < until:
        follower.grow_to(int(RATE * elapsed))
        samples.append(follower.sample())
        time.sleep(0.1)
    return samples


def side_by_side(followers: Sequence[Follower], seconds: int) -> list[list[Sample]]:
    """Load them at the same time, so that a change in the machine's speed falls on all alike."""
    load = partial(under_load, began=time.monotonic(), until=seconds)
    with ThreadPoolExecutor() as threads:
        return list(threads.map(load, followers))


def peaks_by_fifth(samples: list[Sample]) -> list[int]:
    return [part.max() for part in np.array_split([sample.memory for sample in samples], 5)]


def describe(follower: Follower, samples: list[Sample], seconds: int) -> str:
    peaks = ", ".join(f"{peak / 1e6:.0f}" for peak in peaks_by_fifth(samples))
    rows, written = samples[-1].rows, follower.process.bytes_written()
    return (
        f"{entries_a_cpu_second(samples):,.0f} entries a CPU-second, {seconds - rows / RATE:.0f} s "
        f"behind; {written / rows:.0f} bytes a row written and "
        f"{live_bytes(follower.table) / rows:.0f} kept, in {len(live_files(follower.table)):,} "
        f"files; {peaks} MB in each fifth of the run"
    )


def report_writes_and_memory(follower: Follower, samples: list[Sample]) -> None:
    peaks, written = peaks_by_fifth(samples), follower.process.bytes_written()
    first_committed, kept = follower.bytes_first_committed(), live_bytes(follower.table)
    report("  bytes written for each one first committed", written / first_committed, most=3)
    report("  bytes written for each one kept", written / kept, most=3)
    report("  peak GB", max(peaks) / 1e9, most=1)
    report("  peak memory, the last fifth against the third", peaks[4] / peaks[2], most=1.1)


def entries_a_cpu_second(samples: list[Sample]) -> float:
    """From the first commit to the last, which leaves out start-up and any unfinished work."""
    commits = sorted({s.rows: s for s in reversed(samples) if s.rows}.items())
    assert len(commits) > 1, "there were too few commits; raise --seconds"
    (_, first), (_, last) = commits[0], commits[-1]
    return (last.rows - first.rows) / (last.cpu - first.cpu)


def latency(seconds: int, *flags: object) -> None:
    total, flags = 1000 * seconds, ("--poll", 1, "--commit-every", 1, *flags)
    with following(Load.even([LoopbackLog(total, first=FIRST)]), *flags) as follower:
        began, covered, delays = time.monotonic(), [], []
        while len(delays) < total:
            now = time.monotonic()
            follower.grow_to(size := min(int((now - began) * 1000), total))
            covered += [now] * (size - len(covered))
            stored, now = (
                sum(live_files(follower.table)["num_records"].to_pylist()),
                time.monotonic(),
            )
            delays += [now - moment for moment in covered[len(delays) : stored]]
            time.sleep(0.05)
    slow = statistics.quantiles(delays, n=100)[98]
    report("seconds until 99% of entries could be queried", slow, most=3)


def cpu(seconds: int, *flags: object) -> None:
    with following(full_load(seconds), *flags) as follower:
        samples = under_load(follower, time.monotonic(), seconds)
        print(describe(follower, samples, seconds))
        report("  entries a CPU-second", entries_a_cpu_second(samples), least=15_000)
        report_writes_and_memory(follower, samples)


def endurance(seconds: int, *flags: object) -> None:
    cpu(seconds, "--commit-every", 2, *flags)


def replica(seconds: int, *flags: object) -> None:
    load, also = full_load(seconds), ("--plugin", discard.__file__, "--also", "discard:times")
    with following(load, *flags) as alone, following(load, *also, *flags) as feeding:
        rates = list(map(entries_a_cpu_second, side_by_side((alone, feeding), seconds)))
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
