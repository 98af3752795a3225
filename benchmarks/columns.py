"""What each set of columns takes on disk, and what thin tables and derived columns cost in CPU."""

import argparse
import json
import tempfile
from collections import Counter, defaultdict
from pathlib import Path

import pyarrow.parquet as pq

from benchmarks.ingest import ENTRIES, Result, certspotter, copy, small_size
from benchmarks.support import discard
from benchmarks.support.corpus import Corpus, corpus
from benchmarks.support.measure import Cost, ctingest, machine, report
from benchmarks.support.tables import fetch, live_bytes, optimize
from benchmarks.support.traffic import Traffic
from ctingest_certificates.columns import DERIVED

_ENTRIES_A_DAY = 2000 * 86_400, 3000 * 86_400


def sizes(traffic: Traffic) -> None:
    """As `run` writes the rows, and after `optimize`."""
    with tempfile.TemporaryDirectory() as top:
        for choice in ("all", "metadata", "names"):
            fetch(traffic, table := Path(top, choice), "--columns", choice)
            each = live_bytes(table) / traffic.rows
            print(f"{choice}, fetched: {each:.0f} bytes a row ({by_column(table, traffic.rows)})")
            optimize(table)
            each = live_bytes(table) / traffic.rows
            print(f"{choice}, optimized: {each:.0f} bytes a row ({by_column(table, traffic.rows)})")
            low, high = (each * entries / 1e9 for entries in _ENTRIES_A_DAY)
            print(f"  {low:.0f} to {high:.0f} GB a day", flush=True)
    report("bytes a row of an optimized names table", each, most=50)


def by_column(table: Path, rows: int) -> str:
    found = Counter[str]()
    for metadata in map(pq.read_metadata, table.glob("seen_date=*/*.parquet")):
        for group in metadata.to_dict()["row_groups"]:
            for column in group["columns"]:
                found[column["path_in_schema"].partition(".")[0]] += column["total_compressed_size"]
    return ", ".join(f"{name} {size / rows:.1f}" for name, size in found.most_common())


def read_derived(entries: int, folder: Path) -> Cost:
    sink = ("--plugin", discard.__file__, "--sink", "discard:", "--columns", ",".join(DERIVED))
    cost = ctingest("export", "--table", folder / "ct", *sink, "--json")
    assert json.loads(cost.output)["written"] == entries
    return cost


def race(logs: Corpus, rounds: int) -> dict[str, Result]:
    """With one worker at both sizes, so that start-up cancels."""
    entries, one = logs.tiled.size, ("--workers", 1)
    small, large = defaultdict(list), defaultdict(list)
    for _ in range(rounds):
        for size, costs in ((small_size(entries), small), (entries, large)):
            with tempfile.TemporaryDirectory() as top, tempfile.TemporaryDirectory() as other:
                thin = copy(logs, logs.tiled.url, size, Path(other), *one, "--columns", "names")
                costs["names"].append(thin)
                costs["certspotter"].append(certspotter(logs, size, Path(other)))
                costs["all"].append(copy(logs, logs.tiled.url, size, Path(top), *one))
                costs["derived"].append(read_derived(size, Path(top)))
    return {name: Result(entries, small[name], large[name], 0) for name in large}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--names", type=Path, metavar="FILE.gz", help="real names, one to a line")
    parser.add_argument("--rows", type=int, default=300_000, help="of the tables that are sized")
    parser.add_argument("--rounds", type=int, default=3, help="of the CPU measurements")
    flags = parser.parse_args()
    print(machine(), flush=True)
    sizes(Traffic(flags.rows, names=flags.names))
    if not flags.rounds:
        return
    with tempfile.TemporaryDirectory() as folder, corpus(ENTRIES, Path(folder)) as logs:
        each = {name: result.cpu_each for name, result in race(logs, flags.rounds).items()}
    print(", ".join(f"{name} {seconds * 1e6:.1f}" for name, seconds in each.items()), "µs a row")
    report("a names table against certspotter", each["certspotter"] / each["names"], least=7.5)
    report("derived columns on reading, against fetching", each["derived"] / each["all"], most=0.5)


if __name__ == "__main__":
    main()
