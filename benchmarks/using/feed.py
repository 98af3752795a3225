"""The feed beside a busy follower, with many clients. Linux only."""

import argparse
import random
import re
import selectors
import statistics
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import websocket

from benchmarks.follow import FIRST, Load, following
from benchmarks.support.measure import machine, report
from benchmarks.using.serve import memory_of, serving
from ctingest_demo.certificates import index_extension, make_entry
from ctingest_demo.log import LoopbackLog

_FILTERED, _LOGS = 100, 6
_PLACE = re.compile(r'"cert_index":(\d+).*"seen":([\d.]+).*"url":"([^"]+)"')


def cpu_of(pid: int) -> float:
    return (
        sum(map(int, Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:13])) / 100
    )


def recent_log(count: int, *, tiled: bool) -> LoopbackLog:
    """Each filtered client is due one entry in a thousand."""
    rng, now, entries = random.Random(tiled), round(time.time() * 1000), []
    for number in range(count):
        extension = index_extension(FIRST + number) if tiled else b""
        entries.append(
            make_entry(rng, now, extension, [f"host{number}.team{number % 1000}.example"])
        )
    return LoopbackLog(entries, tiled=tiled, first=FIRST)


@dataclass
class Reader:
    socket: websocket.WebSocket
    due: Sequence[int]
    """In each log."""
    received: list[tuple[str, int]] = field(default_factory=list)
    delays: list[float] = field(default_factory=list)

    @property
    def is_done(self) -> bool:
        return len(self.received) >= len(self.due) * _LOGS

    def read(self) -> None:
        kind, frame = self.socket.recv_data_frame(control_frame=True)
        if kind == websocket.ABNF.OPCODE_TEXT:
            index, committed_at, log = _PLACE.search(frame.data[-600:].decode()).groups()
            self.received.append((log, int(index) - FIRST))
            self.delays.append(time.time() - float(committed_at))


def feed(rate: int, seconds: int) -> None:
    each = rate * seconds // _LOGS
    flags = "--poll", 1, "--commit-every", 2
    logs = [recent_log(each, tiled=tiled) for tiled in (False, True)] * (_LOGS // 2)
    with (
        following(Load.even(logs), *flags) as follower,
        serving(follower.table) as (address, pid),
    ):

        def connect(query: str, due: Sequence[int]) -> Reader:
            url = f"ws://{address}/{query}{'&' if '?' in query else '?'}heartbeat=false"
            return Reader(websocket.create_connection(url, skip_utf8_validation=True), due)

        stopped, readers = connect("", range(each)), [connect("", range(each))]
        readers += [connect(f"?q=.team{n}.example", range(n, each, 1000)) for n in range(_FILTERED)]
        selector, memory = selectors.DefaultSelector(), []
        for reader in readers:
            selector.register(reader.socket.sock, selectors.EVENT_READ, reader)
        began, cpu = time.monotonic(), cpu_of(pid)
        while not all(reader.is_done for reader in readers):
            follower.grow_to(int(rate * min(elapsed := time.monotonic() - began, seconds)))
            assert elapsed < 5 * seconds, "some messages have not arrived"
            if len(memory) < elapsed:
                memory.append(memory_of(pid))
            for key, _ in selector.select(0.05):
                key.data.read()
        cores = (cpu_of(pid) - cpu) / elapsed
        while not stopped.is_done:
            stopped.read()
        peak = max(*memory, memory_of(pid))
    for reader in (*readers, stopped):
        assert sorted(reader.received) == sorted(
            (log.url, n) for log in follower.logs for n in reader.due
        )
    delays, fifth = [delay for reader in readers for delay in reader.delays], len(memory) // 5
    print(
        f"{rate:,} entries a second: no client lost or repeated any; serve used {cores:.2f} cores"
    )
    slow = statistics.quantiles(delays, n=100)[98]
    report(f"  seconds until 99% of {len(delays):,} messages had arrived", slow, most=2)
    print(f"  the median was {statistics.median(delays):.2f} s")
    report("  peak GB", peak / 1e9, most=1)
    growth = max(memory[-fifth:]) / max(memory[2 * fifth : 3 * fifth])
    report("  peak memory, the last fifth against the third", growth, most=1.1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rate", type=int, default=1000, help="entries a second")
    parser.add_argument("--seconds", type=int, default=180)
    flags = parser.parse_args()
    print(machine(), flush=True)
    feed(flags.rate, flags.seconds)


if __name__ == "__main__":
    main()
