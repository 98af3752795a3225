"""One backfill on this machine, on a Dask cluster, and on a cluster that loses a worker midway.

Each worker has its own network namespace. The log, the scheduler and the driver share another,
and all see one disk. It needs root and iproute2.
"""

import argparse
import json
import os
import resource
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field
from functools import partial
from itertools import count
from pathlib import Path

import distributed
import pyarrow.parquet as pq
from deltalake import DeltaTable

from benchmarks.cluster.network import HUB, Network
from benchmarks.support.corpus import TiledLog, corpus
from benchmarks.support.measure import ctingest, machine, report
from benchmarks.support.process import Process
from ctingest_demo.log import PATH
from ctingest_demo.server import Reply, Server
from ctingest_demo.sharing import write_log_list

_TILE_ENTRIES = 256
_SCHEDULER_PORT = 8786
_CUT_OFF_HOST = 1
_IDLE_SECONDS = 10
_RUNS = ("local", "local-workers", "cluster", "cut-off")


def _cpu_of_ended_children() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


@dataclass
class Backfill:
    """Serves a log to the network, and copies it."""

    log: TiledLog
    log_list: Path
    flags: list[str]
    _midway: Callable[[], None] = lambda: None
    _tiles_served: Iterator[int] = field(default_factory=count)

    def answer(self, target: str, headers: Mapping[str, str]) -> Reply:
        if "/tile/data/" in target and next(self._tiles_served) == self.tiles // 2:
            self._midway()
        return self.log.answer(target, headers)

    @property
    def tiles(self) -> int:
        return -(-self.log.size // _TILE_ENTRIES)

    def run(self, *flags: object, midway: Callable[[], None] = lambda: None) -> float:
        """Returns the CPU seconds of the command and its children. Its messages are shown."""
        self._midway, self._tiles_served = midway, count()
        words = ("run", "--log", self.log.url, "--from", 0, *self._common_flags, *flags)
        command = [sys.executable, "-m", "ctingest", *map(str, words), *self.flags]
        before, began = _cpu_of_ended_children(), time.monotonic()
        output = subprocess.check_output(command, cwd=self.log_list.parent)
        cpu, wall = _cpu_of_ended_children() - before, time.monotonic() - began
        assert json.loads(output)["written"] == self.log.size
        again = next(self._tiles_served) - self.tiles
        print(f"  it took {wall:.0f} s, and {again} tiles were served again", flush=True)
        return cpu

    def check_and_delete_table(self) -> None:
        """The table must have each entry once, as the log signed it."""
        files = DeltaTable(self._table).file_uris()
        stored = pq.read_table(files, columns=["cert_index"])["cert_index"]
        assert sorted(stored.to_pylist()) == list(range(self.log.size))
        verified = json.loads(ctingest("verify", *self._common_flags).output)["verified"]
        assert verified == self.log.size
        print("  each entry is stored once, and verifies")
        shutil.rmtree(self._table)

    @property
    def _table(self) -> Path:
        return self.log_list.with_name("ct")

    @property
    def _common_flags(self) -> tuple[object, ...]:
        return "--table", self._table, "--log-list", self.log_list, "--json"


@contextmanager
def cluster(network: Network, workers: int, folder: Path) -> Iterator[tuple[str, list[Process]]]:
    """The scheduler's address, and the processes of the scheduler and its workers."""
    address = f"tcp://{network.address(HUB)}:{_SCHEDULER_PORT}"

    def start(host: int, *words: object) -> Process:
        listen = ("--host", network.address(host), "--no-dashboard")
        command = network.command(host, sys.executable, "-m", "dask", *words, *listen)
        child = subprocess.Popen(command, cwd=folder, stderr=subprocess.DEVNULL)
        stack.enter_context(child)
        stack.callback(child.kill)
        return Process(child.pid)

    with ExitStack() as stack:
        processes = [start(HUB, "scheduler", "--port", _SCHEDULER_PORT)]
        for host in range(1, workers + 1):
            processes.append(start(host, "worker", address, "--no-nanny", "--nthreads", 1))
        with distributed.Client(address, timeout=120, set_as_default=False) as client:
            client.wait_for_workers(workers, 120)
        yield address, processes


def on_cluster(backfill: Backfill, network: Network, workers: int, *, cuts: bool) -> float:
    """The CPU seconds of the driver, and of the scheduler and workers while it runs."""
    cut_at = []

    def midway() -> None:
        if cuts:
            network.cut_off(_CUT_OFF_HOST)
            cut_at.append(time.monotonic())

    with cluster(network, workers, backfill.log_list.parent) as (address, processes):
        started = [process.cpu() for process in processes]
        assert all(started), "the CPU of a process cannot be read"
        time.sleep(_IDLE_SECONDS)
        before = [process.cpu() for process in processes]
        report("  cores that the idle cluster uses", (sum(before) - sum(started)) / _IDLE_SECONDS)
        driver = backfill.run("--scheduler", address, midway=midway)
        if cuts:
            print(f"  it ended {time.monotonic() - cut_at[0]:.0f} s after the cut")
        scheduler, *used = (each.cpu() - cpu for each, cpu in zip(processes, before, strict=True))
    network.connect(_CUT_OFF_HOST)
    print(f"  CPU: driver {driver:.1f} s, scheduler {scheduler:.1f} s, workers {sum(used):.1f} s")
    return driver + scheduler + sum(used)


def compare(network: Network, flags: argparse.Namespace, run_flags: list[str]) -> None:
    print(f"{machine()}; rendering {flags.entries:,} entries", flush=True)
    with tempfile.TemporaryDirectory() as folder, corpus(flags.entries, Path(folder)) as logs:
        backfill = Backfill(logs.tiled, logs.log_list, run_flags)
        with closing(Server(backfill.answer, host=network.address(HUB))) as server:
            logs.tiled.url = server.origin + PATH
            write_log_list(logs.log_list, [logs.tiled])
            runs = {
                "local": backfill.run,
                "local-workers": partial(backfill.run, "--workers", flags.workers),
                "cluster": partial(on_cluster, backfill, network, flags.workers, cuts=False),
                "cut-off": partial(on_cluster, backfill, network, flags.workers, cuts=True),
            }
            for name in flags.only:
                print(f"{name}:", flush=True)
                report("  µs of CPU for a row", runs[name]() / flags.entries * 1e6)
                backfill.check_and_delete_table()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other flags go to `run`.")
    parser.add_argument("--entries", type=int, default=330_000)
    parser.add_argument("--workers", type=int, default=3, choices=range(2, 9))
    parser.add_argument("--only", nargs="+", choices=_RUNS, default=_RUNS)
    parser.add_argument("--inside", help=argparse.SUPPRESS)
    flags, others = parser.parse_known_args()
    if os.geteuid() or not shutil.which("ip"):
        sys.exit("network namespaces need root and `ip`; on Debian, `apt-get install iproute2`")
    # So that the namespaces and processes are cleaned up after this signal too.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit("terminated"))
    if flags.inside:
        return compare(Network(flags.inside), flags, others)
    network = Network(f"ctingest-{os.getpid()}")
    again = (sys.executable, "-m", __spec__.name, *sys.argv[1:], "--inside", network.name)
    with network.built(flags.workers), subprocess.Popen(network.command(HUB, *again)) as child:
        try:
            sys.exit(child.wait())
        finally:
            child.terminate()


if __name__ == "__main__":
    main()
