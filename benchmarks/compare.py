"""The CPU of each kind of work, against another installation of ctingest, side by side."""

import argparse
import json
import os
import statistics
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from benchmarks import follow
from benchmarks.support.measure import Cost, machine, measure
from benchmarks.support.standins import FILE_ROWS, stand_in_table
from ctingest_demo.certificates import make_entries
from ctingest_demo.log import LoopbackLog

Costs = Iterator[tuple[str, Cost]]
Round = Callable[[str, int], Costs]
"""Given a Python and the round's number, it does some commands, and names the cost of each."""

_SCALE_LOGS, _SCALE_ENTRIES = 50, 1000


def ctingest(python: str, *words: object) -> Cost:
    return measure(python, "-m", "ctingest", *words, "--json")


def copy_and_search(tiled: LoopbackLog, paged: LoopbackLog, python: str, number: int) -> Costs:
    with tempfile.TemporaryDirectory() as folder:
        command = partial(ctingest, python)
        table, staging = ("--table", Path(folder, "ct")), ("--staging-path", Path(folder, "stg"))
        yield "run, tiles", command("run", "--log", tiled.url, "--from", 0, *table)
        yield "run, pages", command("run", "--log", paged.url, "--from", 0, *table, *staging)
        yield "merge", (merged := command("merge", *table, *staging))
        assert json.loads(merged.output)["inserted"] == paged.size
        first = json.loads(command("search", "*", "--limit", 1, *table).output)["results"][0]
        search = partial(command, "search", f".{first['all_domains'][0]}", *table)
        yield "search, by a scan", (scanned := search())
        yield "index", command("index", *table)
        yield "search, by the index", (found := search())
        assert json.loads(found.output)["results"] == json.loads(scanned.output)["results"] != []


def in_large_table(folder: Path, logs: Sequence[LoopbackLog], python: str, number: int) -> Costs:
    """Each Python has a table of its own, so that it reads the summary that it wrote."""
    table, log = folder / str(python == sys.executable), logs[0]
    command, start = partial(ctingest, python), log.first + number * _SCALE_ENTRIES
    if not table.exists():
        stand_in_table(table, [each.url for each in logs], log.first // FILE_ROWS * len(logs))
        command("gaps", "--table", table)
    span = ("--log", log.url, "--from", start, "--to", start + _SCALE_ENTRIES)
    yield "large table, run", command("run", *span, "--table", table)
    yield "large table, gaps", command("gaps", "--table", table)
    yield "large table, status", command("status", "--table", table)


def compare(work: Round, other: str, rounds: int) -> None:
    """In turn, so that a change in the machine's speed falls on both alike."""
    costs: dict[str, dict[str, list[Cost]]] = defaultdict(lambda: defaultdict(list))
    for number in range(rounds):
        for python in (sys.executable, other)[:: -1 if number % 2 else 1]:
            for name, cost in work(python, number):
                costs[name][python].append(cost)
    for name, by_python in costs.items():
        both = by_python[sys.executable], by_python[other]
        ours, theirs = (statistics.median(cost.cpu for cost in each) for each in both)
        peaks = " and ".join(f"{max(cost.peak for cost in each) / 1e6:.0f}" for each in both)
        print(
            f"{name}: {ours / theirs:.2f} ({ours:.2f} and {theirs:.2f} s; {peaks} MB)", flush=True
        )


def compare_followers(other: str, seconds: int) -> None:
    start = partial(follow.following, follow.PAGE_SIZES, follow.RATE * seconds, "--commit-every", 5)
    with start() as ours, start(python=other) as theirs, ThreadPoolExecutor() as threads:
        load = partial(follow.under_load, began=time.monotonic(), until=seconds)
        samples = list(threads.map(load, (ours, theirs)))
    new, old = map(follow.entries_a_cpu_second, samples)
    peaks = " and ".join(f"{max(sample.memory for sample in each) / 1e6:.0f}" for each in samples)
    print(f"follow: {old / new:.2f} ({new:,.0f} and {old:,.0f} entries a CPU-second; {peaks} MB)")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("python", help="the Python that has the other ctingest")
    parser.add_argument("--entries", type=int, default=100_000)
    parser.add_argument("--files", type=int, default=100_000)
    parser.add_argument("--seconds", type=int, default=90)
    parser.add_argument("--rounds", type=int, default=5)
    given = parser.parse_args()
    print(f"{machine()}. Each figure is this version's CPU over the other's.", flush=True)
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        os.environ["XDG_CACHE_HOME"] = str(folder / "cache")
        logs = [stack.enter_context(LoopbackLog(given.entries, tiled=t)) for t in (True, False)]
        compare(partial(copy_and_search, *logs), given.python, given.rounds)
        entries = make_entries(_SCALE_ENTRIES * given.rounds)
        first = given.files // _SCALE_LOGS * FILE_ROWS
        logs = [stack.enter_context(LoopbackLog(entries, first=first)) for _ in range(_SCALE_LOGS)]
        for log in logs:
            log.tree = logs[0].tree
        compare(partial(in_large_table, folder, logs), given.python, given.rounds)
    compare_followers(given.python, given.seconds)


if __name__ == "__main__":
    main()
