"""What commands cost as a table grows to the size of all CT, on plain tables and in a catalog."""

import argparse
import json
import os
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from benchmarks.support.measure import Cost, ctingest, machine, measure, report
from benchmarks.support.standins import FILE_ROWS, stand_in_table
from ctingest import Progress
from ctingest._base import tuning
from ctingest._config.layers import flag_layer
from ctingest._config.settings import resolve
from ctingest.coverage import IndexSet
from ctingest_catalog.plugin import ctingest_catalog, ctingest_options
from ctingest_ct_source.schema import SCHEMA
from ctingest_delta_sink.sink import DeltaSink
from ctingest_delta_sink.storage.factory import locate
from ctingest_delta_sink.table.open_table import OpenTable
from ctingest_demo.certificates import make_entries
from ctingest_demo.log import LoopbackLog

LOGS, ENTRIES, ROUNDS = 50, 1000, 5
# As many as there can be between two checkpoints, so that the mean includes one.
COMMITS, COMMIT_ROWS = 1600, 100

Figures = dict[str, tuple[float, int]]
"""For each command, its CPU seconds and its peak memory."""


def open_sink(table: str, catalog: str) -> DeltaSink:
    settings = resolve(ctingest_options(), [flag_layer({"catalog": catalog} if catalog else {})])
    return DeltaSink(OpenTable(locate(table), SCHEMA, ctingest_catalog(settings)), None, SCHEMA)


def commit_like_a_follower(table: str, catalog: str, url: str) -> dict[str, float]:
    """CPU seconds for each commit, with the sink called as `follow` calls it, but no fetching."""
    with closing(open_sink(table, catalog)) as sink:
        stop = sink.snapshot().coverage[url].bounds[1]
        rows = pa.concat_tables(
            sink.snapshot().scan(keys={url: IndexSet.spanning(stop - COMMIT_ROWS, stop)})
        )
        writer, maintenance = sink.writer(), 0.0
        began = time.process_time()
        for number in range(1, COMMITS + 1):
            indexes = pc.add(rows["cert_index"], number * COMMIT_ROWS)
            sink.commit([writer.write(rows.set_column(0, "cert_index", indexes))])
            if number % 8 == 0:
                before = time.thread_time()
                sink.optimize(Progress(""), lambda: None, 86_400 if number == 8 else None, True)
                maintenance += time.thread_time() - before
    total = time.process_time() - began
    return {"a commit": (total - maintenance) / COMMITS, "with upkeep": total / COMMITS}


def look_up_every_window(table: str, catalog: str, url: str) -> dict[str, float]:
    """What `verify` and `export` spend on finding the files of a window, over one whole log."""
    with closing(open_sink(table, catalog)) as sink:
        starts = range(0, sink.snapshot().coverage[url].bounds[1], FILE_ROWS)
        began = time.process_time()
        for start in starts:
            assert (
                sink.snapshot()
                .scan(keys={url: IndexSet.spanning(start, start + FILE_ROWS)})
                .candidates
            )
    return {"a window": (time.process_time() - began) / len(starts)}


STEPS = {step.__name__: step for step in (commit_like_a_follower, look_up_every_window)}


def in_own_process(step: Callable[..., object], *arguments: object) -> Figures:
    start = f"import sys; sys.path.insert(0, {str(Path(__file__).parents[1])!r})"
    program = f"{start}; from benchmarks.scale import run_step; run_step(*sys.argv[1:])"
    cost = measure(sys.executable, "-c", program, step.__name__, *arguments)
    return {name: (cpu, cost.peak) for name, cpu in json.loads(cost.output).items()}


def run_step(name: str, *arguments: str) -> None:
    tuning.tune()
    print(json.dumps(STEPS[name](*arguments)))


def commands(table: Path, catalog: str, log: LoopbackLog, start: int) -> Figures:
    """Each round fetches the next entries of one log: some directly, and some through staging."""
    flags = ("--table", table, "--json", *(("--catalog", catalog) if catalog else ()))
    staging = ("--staging-path", table.with_name("staging"))
    costs: dict[str, list[Cost]] = {"gaps": [], "status": [], "run": [], "merge": []}
    first = ctingest("gaps", *flags)
    for at in range(start, start + 2 * ENTRIES * (ROUNDS + 1), 2 * ENTRIES):
        fetch = partial(ctingest, "run", "--log", log.url, *flags)
        costs["run"].append(fetch("--from", at, "--to", at + ENTRIES))
        fetch("--from", at + ENTRIES, "--to", at + 2 * ENTRIES, *staging)
        costs["merge"].append(ctingest("merge", *staging, *flags))
        costs["gaps"].append(ctingest("gaps", *flags))
        costs["status"].append(ctingest("status", *flags))
        results = {name: json.loads(each[-1].output) for name, each in costs.items()}
        assert results["run"]["written"] == results["merge"]["inserted"] == ENTRIES
        assert (results["gaps"]["entries"], len(results["status"]["logs"])) == (0, LOGS)
    # The first round copies the summary from the cache to the table.
    return {"first gaps": (first.cpu, first.peak)} | {
        name: (statistics.median(c.cpu for c in each[1:]), max(c.peak for c in each[1:]))
        for name, each in costs.items()
    }


def measure_size(files: int) -> dict[str, Figures]:
    first, found = files // LOGS * FILE_ROWS, {}
    entries = make_entries(2 * ENTRIES * (ROUNDS + 1))
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        os.environ["XDG_CACHE_HOME"] = str(folder / "cache")
        logs = [stack.enter_context(LoopbackLog(entries, first=first)) for _ in range(LOGS)]
        for log in logs:
            log.tree = logs[0].tree
        stand_in_table(table := folder / "ct", [log.url for log in logs], files)
        for kind, log in (("plain", logs[0]), ("catalog", logs[1])):
            catalog = f"sqlite:///{folder}/catalog.db" if kind == "catalog" else ""
            if catalog:
                ctingest("catalog", "import", "--table", table, "--catalog", catalog)
            found[kind] = commands(table, catalog, log, first)
            for step in STEPS.values():
                found[kind] |= in_own_process(step, table, catalog, log.url)
            for name, (cpu, peak) in found[kind].items():
                print(
                    f"{files:,} files, {kind}, {name}: {cpu:.4f} CPU s, {peak / 1e6:.0f} MB",
                    flush=True,
                )
    return found


def judge(sizes: Sequence[int], found: Sequence[dict[str, Figures]]) -> None:
    for files, each in zip(sizes[1:], found[1:], strict=True):
        times, megabytes = (2, 500) if files <= 100_000 else (5, 1000)
        for kind, figures in each.items():
            for name in ("gaps", "status", "run", "merge", "a commit", "with upkeep"):
                cpu, peak = figures[name]
                what = f"{files:,} files, {kind}, {name}"
                limit = 5 if name == "with upkeep" else times
                report(f"{what}, against {sizes[0]:,}", cpu / found[0][kind][name][0], most=limit)
                report(f"{what}, MB", peak / 1e6, most=megabytes)
    # `verify` and `export` are linear if a window costs the same in a larger table. The cost levels
    # off once the summary's root is full, at a few thousand files.
    for kind in found[-1] if len(sizes) > 2 else ():
        ratio = found[-1][kind]["a window"][0] / found[-2][kind]["a window"][0]
        report(f"{sizes[-1]:,} files, {kind}, a window, against {sizes[-2]:,}", ratio, most=1.5)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--files", type=int, nargs="+", default=[1000, 100_000, 500_000])
    sizes = parser.parse_args().files
    print(machine(), flush=True)
    judge(sizes, list(map(measure_size, sizes)))


if __name__ == "__main__":
    main()
