"""The CPU that `verify` takes for a row, against that of fetching it, with the default settings."""

import argparse
import json
import tempfile
from collections import defaultdict
from pathlib import Path

from benchmarks.ingest import ENTRIES, Result, copy, small_size
from benchmarks.support.corpus import Corpus, corpus
from benchmarks.support.measure import Cost, ctingest, machine, report


def verify(logs: Corpus, entries: int, folder: Path, *flags: object) -> Cost:
    table = ("--table", folder / "ct", "--log-list", logs.log_list)
    cost = ctingest("verify", *table, "--json", *flags)
    assert json.loads(cost.output)["verified"] == entries
    return cost


def race(logs: Corpus, log: str, rounds: int) -> dict[str, Result]:
    entries = logs.paged.size
    small, large = defaultdict(list), defaultdict(list)
    # In turn, so that a change in the machine's speed falls on all alike.
    for _ in range(rounds):
        for size, costs in ((small_size(entries), small), (entries, large)):
            with tempfile.TemporaryDirectory() as folder:
                costs["run"].append(copy(logs, log, size, Path(folder)))
                costs["verify"].append(verify(logs, size, Path(folder)))
                costs["verify --deep"].append(verify(logs, size, Path(folder), "--deep"))
    return {name: Result(entries, small[name], large[name], 0) for name in large}


def judge(source: str, results: dict[str, Result]) -> None:
    for name, result in results.items():
        print(
            f"{source}, {name}: {result.cpu_each * 1e6:.1f} microseconds a row, "
            f"{result.cores:.2f} cores, peak {result.peaks[1] / 1e6:.0f} MB"
        )
    fetching, verifying = results["run"], results["verify"]
    report(f"verify against fetching {source}", verifying.cpu_each / fetching.cpu_each, most=1)
    # Start-up uses one core, and is a large part of so short a run.
    pairs = list(zip(verifying.small, verifying.large, strict=True))
    cores = sum(b.cpu - a.cpu for a, b in pairs) / sum(b.wall - a.wall for a, b in pairs)
    report("cores that it keeps busy, without start-up", cores, least=1.5)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--entries", type=int, default=ENTRIES)
    parser.add_argument("--rounds", type=int, default=2)
    flags = parser.parse_args()
    print(machine(), flush=True)
    print(f"Rendering {flags.entries:,} entries", flush=True)
    with tempfile.TemporaryDirectory() as folder, corpus(flags.entries, Path(folder)) as logs:
        for source, log in (("tiles", logs.tiled), ("pages", logs.paged)):
            judge(source, race(logs, log.url, flags.rounds))


if __name__ == "__main__":
    main()
