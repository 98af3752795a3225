"""The whole service under a steady load: follower, index, alerts, feed and searches. Linux only."""

import argparse
import random
import re
import selectors
import sys
import tempfile
import threading
import time
from array import array
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from multiprocessing import get_context
from pathlib import Path

import httpx
import numpy as np
import websocket

from benchmarks.follow import FIRST, Follower, GrowingLog, Load, full_load
from benchmarks.support.measure import ctingest, machine, report
from benchmarks.support.names import read_names
from benchmarks.support.process import Process, running
from benchmarks.support.traffic import WATCHED_DOMAIN
from benchmarks.using.alerts import long_list
from ctingest_demo.sharing import write_log_list
from tests.support.commands import free_port, get, status_of, wait_until
from tests.support.receiver import Receiver

_FILTERED, _STORED_BEFORE, _PATIENCE = 100, 4800, 90
# The entries of a second, by their timestamps, are the same for every rate and length of a run.
_ROWS_AN_HOUR = 250_000
_PLACE = re.compile(rb'"cert_index":(\d+).*"url":"([^"]+)"')


@dataclass(frozen=True)
class Service:
    follower: Follower
    processes: list[Process]
    address: str
    hook: Receiver

    def cpu(self) -> float:
        return sum(each.cpu() for process in self.processes for each in process.family())

    def memory(self) -> int:
        return sum(each.own_memory() for process in self.processes for each in process.family())


@contextmanager
def service(load: Load, python: str, items: str) -> Iterator[Service]:
    """With default settings. The earlier release needs `index` and `serve` beside `follow`."""
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        logs = [stack.enter_context(GrowingLog(whole)) for whole in load.logs]
        hook, address = stack.enter_context(Receiver()), f"127.0.0.1:{free_port()}"
        write_log_list(folder / "logs.json", logs)
        (folder / "list").write_text(items)
        for log, positions in zip(logs, load.positions, strict=True):
            log.size = FIRST + int(np.searchsorted(positions, _STORED_BEFORE))
        table = "--table", folder / "ct"
        source = "--log-list", folder / "logs.json", "--logs", "all", "--from", FIRST
        ctingest("run", *table, *source, python=python)
        follow = "follow", *table, *source, "--watchlist", "list", "--notify", hook.url
        listen = "--listen", address, "--feed-window", "9999d"
        if python == sys.executable:
            commands = [(*follow, *listen)]
        else:
            ctingest("index", *table, python=python)
            commands = [follow, ("serve", *table, *listen)]
        for log in logs:
            log.was_polled = False
        processes = [stack.enter_context(running(python, folder, *words)) for words in commands]
        wait_until(lambda: status_of(f"http://{address}/health") == 200)
        wait_until(lambda: all(log.was_polled for log in logs))
        yield Service(Follower(logs, load, folder / "ct", processes[0]), processes, address, hook)


def read_feed(address: str, urls: list[str], due: list[int], seconds: float) -> list[np.ndarray]:
    """In a process of its own. For each client: the log, the index and the time of each message."""
    numbers, selector = {url.encode(): n for n, url in enumerate(urls)}, selectors.DefaultSelector()
    filters = ["", *(f"&q=.{WATCHED_DOMAIN},.team{n}.example" for n in range(_FILTERED))]
    received = [array("d") for _ in filters]
    for query, own in zip(filters, received, strict=True):
        url = f"ws://{address}/?heartbeat=false{query}"
        client = websocket.create_connection(url, skip_utf8_validation=True)
        selector.register(client.sock, selectors.EVENT_READ, (client, own))
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        if not (ready := selector.select(0.2)) and [len(each) // 3 for each in received] == due:
            break
        for client, own in (key.data for key, _ in ready):
            kind, frame = client.recv_data_frame(control_frame=True)
            if kind == websocket.ABNF.OPCODE_TEXT:
                index, url = _PLACE.search(frame.data[-600:]).groups()
                own.extend((numbers[url], int(index) - FIRST, time.monotonic()))
    return [np.array(each).reshape(-1, 3) for each in received]


def search_each_second(running: Service, stop: threading.Event) -> list[float]:
    """Returns the seconds that each search took. A failure counts as infinite."""
    rng, times = random.Random(0), []
    with httpx.Client(trust_env=False, timeout=60) as http:
        while not stop.wait(max(1 - (times[-1] if times else 0), 0.05)):
            known = [a["matched"][0] for a in running.hook.alerts if "matched" in a]
            began, name = time.monotonic(), rng.choice(known or [WATCHED_DOMAIN])
            reply = http.get(f"http://{running.address}/api/query/certs", params={"q": name})
            times.append(time.monotonic() - began if reply.is_success else np.inf)
    return times


def hold(load: Load, python: str, items: str, rate: int, seconds: int) -> float:
    """Print how one version holds a rate, and return the cores that it used."""
    end = _STORED_BEFORE + rate * seconds
    is_due = [(each >= _STORED_BEFORE) & (each < end) for each in load.positions]
    is_watched = [log.certificates % 1000 == 1 for log in load.logs]
    wanted = [is_due, *[[a & b for a, b in zip(is_due, is_watched, strict=True)]] * _FILTERED]
    counts = [sum(int(mask.sum()) for mask in masks) for masks in wanted]
    with (
        service(load, python, items) as running,
        ProcessPoolExecutor(1, get_context("spawn")) as clients,
        ThreadPoolExecutor(1) as searcher,
    ):
        urls, stop = [log.url for log in running.follower.logs], threading.Event()
        feed = clients.submit(read_feed, running.address, urls, counts, seconds + _PATIENCE)
        everyone = f"ctingest_serve_clients {len(counts)}"
        wait_until(lambda: everyone in get(f"http://{running.address}/metrics").text)
        searches = searcher.submit(search_each_second, running, stop)
        began, cpu, own_cpu, memory = time.monotonic(), running.cpu(), time.process_time(), []
        try:
            while not feed.done():
                elapsed = time.monotonic() - began
                running.follower.grow_to(min(_STORED_BEFORE + int(rate * elapsed), end))
                if len(memory) < min(elapsed, seconds):
                    running.follower.process.check_running()
                    memory.append(running.memory())
                    if len(memory) % 300 == 0:
                        print(f"({elapsed / 60:.0f} min: {memory[-1] / 1e9:.2f} GB)", flush=True)
                time.sleep(0.05)
        finally:
            stop.set()
        cores, own_cores = (
            (running.cpu() - cpu) / seconds,
            (time.process_time() - own_cpu) / seconds,
        )
        times, alerts = (
            searches.result(),
            list(zip(running.hook.alerts, running.hook.arrivals, strict=True)),
        )

    def delays(places: np.ndarray) -> np.ndarray:
        """From the moment at which a head first had each entry."""
        starts = np.cumsum([0, *map(len, load.positions)])
        at = starts[places[:, 0].astype(int)] + places[:, 1].astype(int)
        return places[:, 2] - began - (np.concatenate(load.positions)[at] - _STORED_BEFORE) / rate

    print(f"{rate:,} a second for {seconds} s: {cores:.2f} cores, and {own_cores:.2f} for the logs")
    received = feed.result()
    is_whole = all(map(_has_each_once, received, wanted))
    print(
        f"  {len(received[0]):,} of {counts[0]:,} messages; every client had each once: {is_whole}"
    )
    by_fifth = [np.quantile(part, 0.99) for part in np.array_split(delays(received[0]), 5)]
    listed = ", ".join(f"{each:.1f}" for each in by_fifth)
    slow = np.quantile(np.concatenate(list(map(delays, received))), 0.99)
    report(f"  seconds from a head to 99% of messages (in each fifth: {listed})", slow, most=15)
    _report_alerts(load, urls, alerts, end, delays)
    peaks = [part.max() / 1e9 for part in np.array_split(memory, 5)]
    listed = ", ".join(f"{each:.2f}" for each in peaks)
    report(f"  peak GB (in each fifth: {listed})", max(peaks), most=2)
    report("  peak memory, the last fifth against the third", peaks[4] / peaks[2], most=1.1)
    slow = np.quantile(times, 0.95, method="higher")
    print(
        f"  {len(times)} searches, of which {np.isinf(times).sum()} failed: median "
        f"{np.median(times) * 1000:.0f} ms, and 95% within {slow * 1000:.0f} ms"
    )
    return cores


def _has_each_once(places: np.ndarray, wanted: list[np.ndarray]) -> bool:
    return all(
        np.array_equal(np.sort(places[places[:, 0] == log, 1]), np.flatnonzero(mask))
        for log, mask in enumerate(wanted)
    )


def _report_alerts(load: Load, urls: list[str], alerts: list, end: int, delays) -> None:
    def watched_before(stop: int) -> set[str]:
        numbers = (
            log.certificates[at < stop] for log, at in zip(load.logs, load.positions, strict=True)
        )
        return {
            f"{n}.{WATCHED_DOMAIN}" for each in numbers for n in each[each % 1000 == 1].tolist()
        }

    due = watched_before(end) - watched_before(_STORED_BEFORE)
    found = [(alert, at) for alert, at in alerts if due.intersection(alert.get("matched", ()))]
    is_whole = sorted(alert["matched"][0] for alert, _ in found) == sorted(due)
    print(f"  {len(found):,} of {len(due):,} alerts; each came once: {is_whole}")
    places = [(urls.index(a["source_url"]), a["cert_index"] - FIRST, at) for a, at in found]
    slow = np.quantile(delays(np.array(places)), 0.99)
    report("  seconds from a head to 99% of alerts", slow, most=15)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", type=Path, help="real names, one on each line, in gzip")
    parser.add_argument("--against", metavar="PYTHON", help="then run another installation too")
    parser.add_argument("--rate", type=int, default=3000, help="entries a second")
    parser.add_argument("--seconds", type=int, default=1800)
    flags = parser.parse_args()
    print(machine(), flush=True)
    rows = (_STORED_BEFORE + flags.rate * flags.seconds) * 5 // 4
    load = full_load(flags.seconds, rows / _ROWS_AN_HOUR, names=flags.names, rows=rows)
    # The earlier release takes no globs, exclusions or options.
    lines = long_list(read_names(flags.names)).splitlines()
    items = "\n".join(line.split()[0] for line in lines if not re.search("[*!]", line))
    cores = hold(load, sys.executable, items, flags.rate, flags.seconds)
    if flags.against:
        print("The other version:")
        other = hold(load, flags.against, items, flags.rate, flags.seconds)
        report("CPU, against the other version's", cores / other, most=0.5)


if __name__ == "__main__":
    main()
