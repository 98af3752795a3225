"""How well a log's limits are used: a rate limit, and a long way off with small pages."""

import argparse
import json
import signal
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass, replace

from benchmarks.support.measure import machine
from ctingest_demo.faults import RateLimit
from ctingest_demo.log import LoopbackLog

_RATE = 50
_TIME_SLICE = 0.005


@dataclass(frozen=True)
class Case:
    entries: int
    burst: int
    retry_after: str | None
    target: float
    speed: float = 1
    """The share of the time for which the command may run. Less stands for a slow processor."""


_CASES = {
    "short": Case(48_000, 10, None, 0.9),
    "slow": Case(48_000, 10, None, 0.9, speed=0.5),
    "large-bursts": Case(96_000, 50, "1", 0.8),
    "small-bursts": Case(96_000, 5, None, 0.8),
    "retry-after": Case(96_000, 5, "1", 0.8),
}


def slow_down(child: subprocess.Popen[bytes], speed: float) -> None:
    """Stop and continue the process many times a second, until it ends."""
    while child.poll() is None:
        time.sleep(_TIME_SLICE)
        child.send_signal(signal.SIGSTOP)
        try:
            time.sleep(_TIME_SLICE * (1 / speed - 1))
        finally:
            child.send_signal(signal.SIGCONT)


def ingest(log: LoopbackLog, fault, python: str = sys.executable, speed: float = 1) -> float:
    """Copy the log, and say how long it was from the first request to the last reply."""
    times = []

    def timed(request, reply):
        times.append(time.monotonic())
        return fault(request, reply)

    log.fault = timed
    log.requests.clear()
    command = [python, "-m", "ctingest", "run", "--log", log.url, "--from", "0", "--json", "-q"]
    with (
        tempfile.TemporaryDirectory() as folder,
        subprocess.Popen([*command, "--table", "ct"], cwd=folder, stdout=subprocess.PIPE) as child,
    ):
        if speed < 1:
            slow_down(child, speed)
        output, _ = child.communicate()
    assert (child.returncode, json.loads(output)["verified"]) == (0, log.size)
    return times[-1] - times[0]


def rate_limited(log: LoopbackLog, case: Case, pythons: dict[str, str]) -> None:
    print(
        f"{case.entries:,} entries, {_RATE} requests a second, bursts of {case.burst}, "
        f"Retry-After {case.retry_after}, at {case.speed:.0%} of the processor's speed "
        f"(targets: {case.target:.0%} used, 5% refused)"
    )
    for name, python in pythons.items():
        limit = RateLimit(_RATE, case.burst, case.retry_after)
        seconds = ingest(log, limit, python, case.speed)
        used = limit.served / seconds / _RATE
        refused = limit.refused / (limit.served + limit.refused)
        print(f"  {name}: {used:.1%} used, {refused:.1%} refused", flush=True)


def far_away(log: LoopbackLog) -> None:
    seconds = ingest(log, lambda request, reply: replace(reply, delay=0.1))
    print(f"100 ms of latency: {log.size / seconds:,.0f} entries a second (target: 5,000)")
    proofs = sum(request.kind == "proof" for request in log.requests) / len(log.requests)
    print(f"proofs: {proofs:.1%} of the requests (target: 5%)")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    names = [*_CASES, "latency"]
    parser.add_argument("--only", nargs="+", choices=names, default=names)
    parser.add_argument("--against", metavar="PYTHON", help="the Python of another version")
    flags = parser.parse_args()
    pythons = {"this version": sys.executable}
    if flags.against:
        pythons["the other"] = flags.against
    sizes = [_CASES[name].entries if name in _CASES else 96_000 for name in flags.only]
    print(f"{machine()}; pages of 32", flush=True)
    with LoopbackLog(max(sizes), page_size=32) as log:
        for name, size in zip(flags.only, sizes, strict=True):
            log.size = size
            log.head(size)
            if name in _CASES:
                rate_limited(log, _CASES[name], pythons)
            else:
                far_away(log)


if __name__ == "__main__":
    main()
