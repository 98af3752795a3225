"""What a command costs before it fetches anything: start-up, and planning on large tables."""

import json
import statistics
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
from deltalake import write_deltalake

from benchmarks.measure import Cost, ctingest, measure, report
from benchmarks.standins import stand_in
from ctingest_ct_source.schema import SCHEMA
from ctingest_delta_sink.storage.factory import locate
from ctingest_delta_sink.table import commits
from ctingest_delta_sink.table.snapshot import Table

URL = "http://127.0.0.1:1/log"


def ours(folder: Path, files: int) -> Path:
    """A table of 100,000 rows to a file, by its metadata."""
    table = Table(locate(str(folder)), SCHEMA)
    table.ensure(SCHEMA, {})
    for first in range(0, files, 100):
        numbers = range(first, min(first + 100, files))
        commits.append(table, [stand_in(table.store, URL, n * 100_000, 100_000) for n in numbers])
    return folder


def foreign(folder: Path, count: int) -> Path:
    """Another program's table at its worst: the keys are shuffled over all its files."""
    blanks = {pa.string(): "", pa.binary(): b"", pa.bool_(): False, pa.list_(pa.string()): []}
    for keys in np.split(np.random.default_rng(0).permutation(count), 20):
        known = {"source_url": URL, "seen_date": "2026-05-01"}
        columns = {
            f.name: pa.repeat(
                pa.scalar(known.get(f.name, blanks.get(f.type, 0)), f.type), len(keys)
            )
            for f in SCHEMA
        }
        rows = pa.table(columns | {"cert_index": keys}, SCHEMA)
        write_deltalake(folder, rows, mode="append", partition_by=["seen_date"])
    return folder


def gaps(table: Path, rows: int) -> Cost:
    cost = ctingest("gaps", "--table", table, "--json")
    found = json.loads(cost.output)
    assert (found["entries"], sum(log["stop"] for log in found["logs"])) == (0, rows)
    return cost


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        empty, small, huge = (ours(Path(folder, str(n)), n) for n in (0, 1, 10_000))
        commands = {
            "python": partial(measure, sys.executable, "-c", "pass"),
            "help": partial(ctingest, "--help"),
            "idle run": partial(ctingest, "run", "--table", small),
            "empty": partial(gaps, empty, 0),
            "billion": partial(gaps, huge, 10**9),
        }
        # The first round only fills the caches.
        rounds = [{name: run().wall for name, run in commands.items()} for _ in range(12)][1:]
        seconds = {name: statistics.median(each[name] for each in rounds) for name in commands}
        scan = gaps(foreign(Path(folder, "foreign"), 20_000_000), 20_000_000)
    print(", ".join(f"{name} {value:.3f} s" for name, value in seconds.items()))
    report("--help against python", seconds["help"] / seconds["python"], most=12)
    report("an idle run against python", seconds["idle run"] / seconds["python"], most=100)
    report("gaps on a billion rows against none", seconds["billion"] / seconds["empty"], most=3)
    report(f"GB of gaps on 20 million foreign keys, in {scan.wall:.1f} s", scan.peak / 1e9, most=1)


if __name__ == "__main__":
    main()
