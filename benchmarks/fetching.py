"""How well a log's limits are used: a rate limit, and a long way off with small pages."""

import json
import tempfile
import time
from dataclasses import replace

from benchmarks.support.measure import ctingest, machine
from ctingest_demo.faults import RateLimit
from ctingest_demo.log import LoopbackLog


def ingest(log: LoopbackLog, fault) -> float:
    """Copy the log, and say how long it was from the first request to the last reply."""
    times = []

    def timed(request, reply):
        times.append(time.monotonic())
        return fault(request, reply)

    log.fault = timed
    log.requests.clear()
    with tempfile.TemporaryDirectory() as table:
        report = ctingest("run", "--log", log.url, "--from", 0, "--table", table, "--json")
    assert json.loads(report.output)["verified"] == log.size
    return times[-1] - times[0]


def main() -> None:
    print(f"{machine()}; 96,000 entries in pages of 32", flush=True)
    with LoopbackLog(96_000, page_size=32) as log:
        log.head(log.size)
        for burst, retry_after in ((50, "1"), (5, None), (5, "1")):
            limit = RateLimit(50, burst, retry_after)
            used = 1 / ingest(log, limit) * limit.served / 50
            refused = limit.refused / (limit.served + limit.refused)
            print(
                f"50 requests a second, bursts of {burst}, Retry-After {retry_after}: "
                f"{used:.0%} used (target: 80%), {refused:.1%} refused (target: 5%)",
                flush=True,
            )
        seconds = ingest(log, lambda request, reply: replace(reply, delay=0.1))
        print(f"100 ms of latency: {log.size / seconds:,.0f} entries a second (target: 5,000)")
        proofs = sum(request.kind == "proof" for request in log.requests) / len(log.requests)
        print(f"proofs: {proofs:.1%} of the requests (target: 5%)")


if __name__ == "__main__":
    main()
