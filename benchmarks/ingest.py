"""Entries a CPU-second, against certspotter on the same loopback log. Start-up is included."""

import argparse
import json
import shutil
import statistics
import sys
import tempfile
from pathlib import Path

from benchmarks.measure import Cost, ctingest, machine, measure
from ctingest_demo.log import LoopbackLog


def ours(log: LoopbackLog, folder: Path) -> Cost:
    cost = ctingest("run", "--log", log.url, "--from", 0, "--table", folder / "ct", "--json")
    assert json.loads(cost.output)["written"] == log.size
    return cost


def certspotter(log: LoopbackLog, folder: Path) -> Cost:
    operator = {"name": "Loopback", "email": [], "logs": [log.listing()]}
    (folder / "logs.json").write_text(json.dumps({"operators": [operator]}))
    (folder / "watchlist").write_text(".matches-nothing.invalid\n")
    cost = measure(
        *("certspotter", "-logs", folder / "logs.json", "-watchlist", folder / "watchlist"),
        *("-state_dir", folder / "state", "-stdout", "-no_save", "-verbose"),
        until="saving state in defer",
    )
    (state,) = folder.glob("state/logs/*/state.json")
    assert json.loads(state.read_text())["verified_position"]["size"] == log.size
    return cost


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--entries", type=int, default=200_000)
    parser.add_argument("--rounds", type=int, default=3)
    flags = parser.parse_args()
    if not shutil.which("certspotter"):
        sys.exit("certspotter is not installed; on Debian, `apt-get install certspotter`")
    print(f"{machine()}; {flags.entries:,} entries in pages of 1,000", flush=True)
    costs: dict[str, list[Cost]] = {"ctingest": [], "certspotter": []}
    with LoopbackLog(flags.entries, page_size=1000) as log:
        log.head(log.size)
        ctingest("gaps", "--log", log.url, "--from", 0)  # so that bytecode is cached
        for _ in range(flags.rounds):
            for name, contender in (("ctingest", ours), ("certspotter", certspotter)):
                with tempfile.TemporaryDirectory() as folder:
                    costs[name].append(cost := contender(log, Path(folder)))
                print(f"  {name}: {cost.cpu:.1f} CPU s, {cost.wall:.1f} s", flush=True)
    rates = {n: flags.entries / statistics.median(c.cpu for c in each) for n, each in costs.items()}
    for name, rate in rates.items():
        peak = max(cost.peak for cost in costs[name])
        print(f"{name}: {rate:,.0f} entries a CPU-second, peak memory {peak / 1e6:,.0f} MB")
    print(f"ratio: {rates['ctingest'] / rates['certspotter']:.2f} (target: 1.5)")


if __name__ == "__main__":
    main()
