"""Peak memory under awkward input: replies that never end, stall or inflate, and large rows."""

import argparse
import gzip
import json
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache

from deltalake import DeltaTable, write_deltalake

from benchmarks.support.measure import ctingest, machine, measure, report
from ctingest_ct_source.schema import SCHEMA
from ctingest_demo.certificates import LogEntry, leaf_of, make_entries, tlv
from ctingest_demo.log import LoopbackLog, tile_of
from ctingest_demo.server import Reply


@cache
def replies() -> dict[str, Reply]:
    large = LogEntry(leaf_of(0, tlv(0x04, bytes(230_000))), None, ())
    return {
        "endless": Reply(bytes(1 << 20), is_endless=True),
        "stalled": Reply(bytes(31 << 20), cut_at=30 << 20, stall=60),
        "gzip-bomb": Reply(gzip.compress(bytes(200 << 20))),
        "gzip-junk": Reply(gzip.compress(b"junk" * (15 << 20))),
        "large-tiles": Reply(gzip.compress(tile_of([large] * 256))),
    }


@contextmanager
def serving(count: int, reply: Reply, size: int) -> Iterator[list[str]]:
    """The flags for some static logs that give this reply to every request for entries."""
    entries = make_entries(1, tiled=True, first=size - 1)
    with ExitStack() as stack:
        flags = []
        for _ in range(count):
            log = stack.enter_context(LoopbackLog(entries, tiled=True, first=size - 1))
            log.fault = lambda request, _: reply if request.kind == "entries" else None
            flags += ["--log", log.url]
        yield flags


def peak(command: str, count: int, kind: str, seconds: int) -> None:
    with serving(count, replies()[kind], 1 << 16) as logs:
        # `timeout` stops the command, and the shell hides the exit code of the incomplete run.
        stopped = ("sh", "-c", 'timeout "$@" || true', "sh", seconds)
        program = (sys.executable, "-m", "ctingest", command, "-q", "--verify", "off")
        cost = measure(*stopped, *program, "--from", 0, *logs, *_WORKERS[command])
    report(f"{command}, {count} logs, {kind}: peak MB", cost.peak / 1e6, most=1000)


def large_rows() -> None:
    """2,600 certificates of 1 MB that compress to nothing, in our files and in another writer's."""
    entries = [LogEntry(leaf_of(n, tlv(0x04, bytes(10**6))), None, ()) for n in range(2600)]
    with tempfile.TemporaryDirectory() as folder, LoopbackLog(entries, page_size=16) as log:
        table = ("--table", f"{folder}/ours")
        for start in range(0, log.size, 100):
            ctingest("run", "--log", log.url, "--from", start, "--to", start + 100, *table)
        for file in DeltaTable(f"{folder}/ours").to_pyarrow_dataset().get_fragments():
            rows = file.to_table(schema=SCHEMA)
            write_deltalake(f"{folder}/foreign", rows, mode="append", partition_by=["seen_date"])
        for name in ("ours", "foreign"):
            cost = ctingest("optimize", "--table", f"{folder}/{name}", "--json")
            assert json.loads(cost.output)["removed"]
            report(f"optimize, large rows in {name} files: peak MB", cost.peak / 1e6, most=1000)


_WORKERS = {"run": ("--workers", 1), "follow": ()}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kinds", nargs="*", help=f"some of {', '.join(replies())}; default: all")
    parser.add_argument("--seconds", type=int, default=20, help="length of each run")
    parser.add_argument("--logs", type=int, nargs="+", default=[1, 24])
    parser.add_argument("--commands", nargs="+", default=list(_WORKERS))
    options = parser.parse_args()
    print(machine(), flush=True)
    if not options.kinds:
        large_rows()
    for kind in options.kinds or replies():
        for command in options.commands:
            for count in options.logs:
                peak(command, count, kind, options.seconds)
