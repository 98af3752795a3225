"""Speed, memory and size, side by side with certspotter in one run.

An entry's cost is the CPU of a large run less that of a small one, both with the default settings.
Only the large run starts workers, so their start-up counts.
"""

import argparse
import json
import shutil
import statistics
import sys
import tempfile
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from benchmarks.support.corpus import Corpus, corpus
from benchmarks.support.measure import Cost, ctingest, machine, measure, report

Contender = Callable[[int, Path], Cost]

ENTRIES = 330_000
# A shorter run ends before its memory levels off.
_ENTRIES_TO_LEVEL_OFF = 100_000
# The chart's sizes, in pixels.
_WIDTH, _LEFT, _LONGEST, _ROW = 640, 150, 410, 32


def small_size(entries: int) -> int:
    return entries // 11


@dataclass(frozen=True)
class Result:
    """The runs of one contender, at the small size and at the whole."""

    entries: int
    small: list[Cost]
    large: list[Cost]
    stored: int

    @property
    def cpu_each(self) -> float:
        small, large = (statistics.median(c.cpu for c in runs) for runs in (self.small, self.large))
        return (large - small) / (self.entries - small_size(self.entries))

    @property
    def start_up(self) -> float:
        return statistics.median(c.cpu for c in self.large) - self.cpu_each * self.entries

    @property
    def cores(self) -> float:
        return statistics.median(cost.cpu / cost.wall for cost in self.large)

    @property
    def peaks(self) -> list[int]:
        return [max(cost.peak for cost in runs) for runs in (self.small, self.large)]


def copy(logs: Corpus, log: object, entries: int, folder: Path, *flags: object) -> Cost:
    source = ("--log", log, "--log-list", logs.log_list, "--from", 0, "--to", entries)
    cost = ctingest("run", *source, "--table", folder / "ct", "--json", *flags)
    result = json.loads(cost.output)
    assert result["written"] == result["verified"] == entries
    return cost


def ours(logs: Corpus, log: object, *flags: object) -> Contender:
    return lambda entries, folder: copy(logs, log, entries, folder, *flags)


def certspotter(logs: Corpus, entries: int, folder: Path) -> Cost:
    operator = {"name": "Loopback", "email": [], "logs": [logs.paged.listing()]}
    (folder / "logs.json").write_text(json.dumps({"operators": [operator]}))
    (folder / "watchlist").write_text(".matches-nothing.invalid\n")
    whole, logs.paged.size = logs.paged.size, entries
    cost = measure(
        *("certspotter", "-logs", folder / "logs.json", "-watchlist", folder / "watchlist"),
        *("-state_dir", folder / "state", "-stdout", "-no_save", "-verbose"),
        until="saving state in defer",
    )
    logs.paged.size = whole
    (state,) = folder.glob("state/logs/*/state.json")
    assert json.loads(state.read_text())["verified_position"]["size"] == entries
    return cost


def race(logs: Corpus, rounds: int) -> dict[str, Result]:
    contenders = {
        "pages": ours(logs, logs.paged.url),
        "certspotter": partial(certspotter, logs),
        "tiles": ours(logs, logs.tiled.url),
        "archive": ours(logs, logs.tiled.folder),
        "archive, one worker": ours(logs, logs.tiled.folder, "--workers", 1),
    }
    entries, stored = logs.paged.size, {}
    costs: dict[tuple[str, int], list[Cost]] = {}
    # In turn, so that a change in the machine's speed falls on all alike.
    for _ in range(rounds):
        for name, contender in contenders.items():
            for size in (small_size(entries), entries):
                with tempfile.TemporaryDirectory() as folder:
                    costs.setdefault((name, size), []).append(cost := contender(size, Path(folder)))
                    files = [path for path in Path(folder).rglob("*") if path.is_file()]
                    stored[name] = sum(path.stat().st_size for path in files)
                print(f"  {name}, {size:,}: {cost.cpu:.1f} CPU s, {cost.wall:.1f} s", flush=True)
    return {
        name: Result(entries, costs[name, small_size(entries)], costs[name, entries], stored[name])
        for name in contenders
    }


def judge(results: dict[str, Result], der_bytes: int) -> None:
    for name, result in results.items():
        print(
            f"{name}: {1 / result.cpu_each:,.0f} entries a CPU-second, {result.start_up:.1f} CPU s "
            f"to start, {result.cores:.2f} cores, {result.stored / result.entries:.0f} bytes a "
            "row, peak {:.0f} MB and {:.0f} MB".format(*(peak / 1e6 for peak in result.peaks))
        )
    peer = results["certspotter"]
    own = [result for result in results.values() if result is not peer]
    for name, target in (("tiles", 4.5), ("pages", 3.5)):
        report(f"{name} against certspotter", peer.cpu_each / results[name].cpu_each, least=target)
    spread, single = results["archive"], results["archive, one worker"]
    report("cores kept busy", spread.cores, least=1.7)
    report("CPU against one worker", spread.cpu_each / single.cpu_each, most=1.1)
    report("peak GB of any process", max(max(result.peaks) for result in own) / 1e9, most=1)
    if small_size(peer.entries) >= _ENTRIES_TO_LEVEL_OFF:
        growth = max(result.peaks[1] / result.peaks[0] for result in own)
        report("its growth at eleven times the entries", growth, most=1.2)
    report("bytes against DER", max(result.stored for result in own) / der_bytes, most=0.75)


def bar_chart(title: str, values: Mapping[str, float]) -> str:
    """As SVG. The first bar is the one to compare with, and is grey."""
    height = _ROW * (len(values) + 1) + 12
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{_WIDTH}" height="{height}" '
        'font-family="sans-serif" font-size="14">',
        '<rect width="100%" height="100%" fill="white"/>',
        f'<text x="{_LEFT}" y="22" font-weight="bold">{title}</text>',
    ]
    for row, (label, value) in enumerate(values.items(), 1):
        y, length = row * _ROW + 4, round(_LONGEST * value / max(values.values()))
        colour = "#999999" if row == 1 else "#2166ac"
        parts += [
            f'<text x="{_LEFT - 8}" y="{y + 17}" text-anchor="end">{label}</text>',
            f'<rect x="{_LEFT}" y="{y}" width="{length}" height="24" fill="{colour}"/>',
            f'<text x="{_LEFT + length + 8}" y="{y + 17}">{round(value, -2):,.0f}</text>',
        ]
    return "\n".join([*parts, "</svg>\n"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--entries", type=int, default=ENTRIES)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--chart", type=Path, metavar="FILE.svg")
    flags = parser.parse_args()
    if not shutil.which("certspotter"):
        sys.exit("certspotter is not installed; on Debian, `apt-get install certspotter`")
    print(machine(), flush=True)
    print(f"Rendering {flags.entries:,} entries", flush=True)
    with tempfile.TemporaryDirectory() as folder, corpus(flags.entries, Path(folder)) as logs:
        results = race(logs, flags.rounds)
    judge(results, logs.der_bytes)
    if flags.chart:
        labels = {"certspotter": "certspotter, pages", "pages": "ctingest, pages"}
        labels |= {"tiles": "ctingest, tiles", "archive": "ctingest, archive"}
        rates = {label: 1 / results[name].cpu_each for name, label in labels.items()}
        flags.chart.write_text(bar_chart("Entries a CPU-second", rates))


if __name__ == "__main__":
    main()
