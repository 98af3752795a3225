"""What a command costs before it fetches anything: start-up, and planning on large tables."""

import json
import statistics
import sys
import tempfile
import time
from collections.abc import Mapping
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
from deltalake import write_deltalake

from benchmarks.support.measure import Cost, ctingest, measure, report
from benchmarks.support.standins import stand_in
from ctingest_ct_source.schema import SCHEMA
from ctingest_delta_sink.storage.factory import locate
from ctingest_delta_sink.table import commits
from ctingest_delta_sink.table.open_table import OpenTable
from ctingest_demo.certificates import make_entries
from ctingest_demo.log import LoopbackLog, page_of, parse_request
from ctingest_demo.server import Reply
from ctingest_demo.tree import Tree

URL = "http://127.0.0.1:1/log"


def ours(folder: Path, files: int) -> Path:
    """A table of 100,000 rows to a file, by its metadata."""
    table = OpenTable(locate(str(folder)), SCHEMA)
    table.ensure(SCHEMA, {})
    for first in range(0, files, 100):
        numbers = range(first, min(first + 100, files))
        commits.append(table, [stand_in(table.store, URL, n * 100_000, 100_000) for n in numbers])
    return folder


def foreign(folder: Path, indexes: np.ndarray, url: str = URL) -> Path:
    """Another program's table at its worst: the keys are shuffled over all its files."""
    blanks = {pa.string(): "", pa.binary(): b"", pa.bool_(): False, pa.list_(pa.string()): []}
    for keys in np.split(np.random.default_rng(0).permutation(indexes), 20):
        known = {"source_url": url, "seen_date": "2026-05-01"}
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


class ShortLivedLog(LoopbackLog):
    """Repeats a thousand entries, with no proofs, and goes down after `pages` of them."""

    def __init__(self, size: int, pages: int) -> None:
        super().__init__(make_entries(1000) * (size // 1000))
        self.tree, self.pages = Tree([], size), pages
        self.served_at: list[float] = []
        self._page = Reply(page_of(self.entries[:1000]))

    def answer(self, target: str, headers: Mapping[str, str]) -> Reply:
        if len(self.served_at) >= self.pages:
            return Reply(status=503)
        if parse_request(target, headers).kind != "entries":
            return super().answer(target, headers)
        self.served_at.append(time.monotonic())
        return self._page


def holes(folder: Path) -> None:
    """Commands on a table with every other one of 4 million keys."""
    with ShortLivedLog(4_000_000, pages=400) as log:
        table = foreign(folder, np.arange(0, log.size, 2), log.url)
        flags = "--table", table, "--verify", "off", "--retry-for", 0
        for words in (["gaps"], ["gaps", "--json"], ["status"]):
            cost = ctingest(*words, "--table", table)
            what = f"GB of {' '.join(words)} with 2 million holes, in {cost.cpu:.1f} CPU s"
            report(what, cost.peak / 1e9, most=1)
        for command, more, until in (("run", [], "error:"), ("follow", ["--from", 0], "is down")):
            log.served_at.clear()
            began = time.monotonic()
            words = command, *flags, *more, "--json"
            cost = measure(sys.executable, "-m", "ctingest", *words, until=until)
            first, last = log.served_at[0], log.served_at[-1]
            rate = json.loads(cost.output)["written"] / (last - first)
            print(f"{command} began to fetch in {first - began:.1f} s; {rate:,.0f} holes a second")
            report(f"GB of that {command}, in {cost.cpu:.1f} CPU s", cost.peak / 1e9, most=1)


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
        scan = gaps(foreign(Path(folder, "foreign"), np.arange(20_000_000)), 20_000_000)
    print(", ".join(f"{name} {value:.3f} s" for name, value in seconds.items()))
    report("--help against python", seconds["help"] / seconds["python"], most=12)
    report("an idle run against python", seconds["idle run"] / seconds["python"], most=100)
    report("gaps on a billion rows against none", seconds["billion"] / seconds["empty"], most=3)
    report(f"GB of gaps on 20 million foreign keys, in {scan.wall:.1f} s", scan.peak / 1e9, most=1)
    with tempfile.TemporaryDirectory() as folder:
        holes(Path(folder))


if __name__ == "__main__":
    main()
