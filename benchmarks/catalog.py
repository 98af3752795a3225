"""For each engine: commit latency, mirror lag, and how commits and planning scale with history."""

import argparse
import statistics
import tempfile
import time
from collections.abc import Callable
from contextlib import closing
from pathlib import Path

import numpy as np

from benchmarks.support.measure import machine
from benchmarks.support.standins import stand_in
from ctingest._config.layers import flag_layer
from ctingest._config.settings import resolve
from ctingest_catalog.db.database import Database
from ctingest_catalog.plugin import ctingest_options
from ctingest_catalog.transaction_log import SqlCatalog
from ctingest_ct_source.schema import SCHEMA
from ctingest_delta_sink.storage.factory import locate
from ctingest_delta_sink.table import commits
from ctingest_delta_sink.table.open_table import OpenTable

LIVE_FILES = 200


class Writer:
    """Commits a file at a time through the sink's own code, and keeps the number of live files."""

    def __init__(self, url: str, folder: Path) -> None:
        self.settings = resolve(ctingest_options(), [flag_layer({"catalog": url})])
        self.store = locate(str(folder))
        self.table = self.open()
        self.table.ensure(SCHEMA, {})

    def open(self) -> OpenTable:
        return OpenTable(self.store, SCHEMA, SqlCatalog(self.settings))

    def commit(self) -> float:
        table = self.table
        new = stand_in(self.store, "https://log.example", (table.header.version + 1) * 100, 100)
        began = time.perf_counter()
        for _ in commits.attempts(table):
            if commits.commit(table, [new], table.recent_files[: -LIVE_FILES + 1]):
                break
        seconds = time.perf_counter() - began
        table.refresh()
        return seconds

    def plan(self) -> float:
        began = time.perf_counter()
        with closing((table := self.open()).txlog):
            table.refresh()
        assert table.files.count == LIVE_FILES
        return time.perf_counter() - began

    def grow(self, version: int) -> None:
        while self.table.header.version < version:
            self.commit()
        while not self.table.txlog.wait_for_mirror():
            pass


def paced(work: Callable[[], float], times: int) -> list[float]:
    began, taken = time.monotonic(), []
    for number in range(times):
        time.sleep(max(0, began + number / 10 - time.monotonic()))
        taken.append(work())
    return taken


def lags(writer: Writer, after: int) -> list[float]:
    query = (
        "SELECT mirrored_at - created_at FROM dl_mirror_status WHERE table_id = ? AND version > ?"
    )
    with closing(Database(writer.settings["catalog"])) as db, db.reading():
        return [lag / 1000 for (lag,) in db.rows(query, writer.table.header.id, after)]


def spread(seconds: list[float]) -> str:
    return "median {:.1f} ms, p99 {:.0f} ms".format(*np.percentile(seconds, [50, 99]) * 1000)


def bench(url: str, folder: Path, sizes: list[int], seconds: int) -> None:
    writer, found = Writer(url, folder), []
    with closing(writer.table.txlog):
        for size in sizes:
            writer.grow(size)
            taken = paced(writer.commit, seconds * 10)
            writer.grow(0)
            writer.table.txlog.close()
            planning = statistics.median(writer.plan() for _ in range(15))
            found.append((statistics.median(taken), planning))
            print(
                f"{url.partition(':')[0]}, {size:,} versions: commit {spread(taken)}; "
                f"lag {spread(lags(writer, size))} (target: 1 s); "
                f"planning {planning * 1000:.0f} ms",
                flush=True,
            )
            writer.table.txlog.begin_write()
    ratios = (late / early for early, late in zip(found[0], found[-1], strict=True))
    print("  ratios: commit {:.2f}, planning {:.2f} (target: 2)".format(*ratios), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--postgres", metavar="URL", help="a scratch database")
    parser.add_argument("--versions", type=int, nargs=2, default=[1000, 10_000])
    parser.add_argument("--seconds", type=int, default=30, help="of ten commits a second")
    flags = parser.parse_args()
    print(f"{machine()}; {LIVE_FILES} live files", flush=True)
    with tempfile.TemporaryDirectory() as folder:
        urls = [f"{engine}:///{folder}/{engine}.db" for engine in ("sqlite", "duckdb")]
        for number, url in enumerate(filter(None, [*urls, flags.postgres])):
            bench(url, Path(folder, str(number)), flags.versions, flags.seconds)


if __name__ == "__main__":
    main()
