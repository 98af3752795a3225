"""Each kind of work, against another installation of ctingest, side by side."""

import argparse
import json
import math
import os
import shutil
import statistics
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path

from benchmarks import follow
from benchmarks.support import discard
from benchmarks.support.measure import Cost, ctingest, machine, measure, report
from benchmarks.support.names import LARGE_DOMAIN
from benchmarks.support.process import running
from benchmarks.support.served import serving
from benchmarks.support.standins import FILE_ROWS, stand_in_table
from benchmarks.support.tables import FIRST_PORT, clone, kept, live_bytes
from benchmarks.support.traffic import FOLDER, Traffic
from benchmarks.support.versions import OURS, Versions
from ctingest_demo.log import LoopbackLog
from ctingest_demo.sharing import write_log_list

Costs = Iterator[tuple[str, Cost]]
Round = Callable[[str, int], Costs]
"""Given a Python and the round's number, it does some commands, and names the cost of each."""

_COMMAND_ENTRIES, _LOOKUPS = 100_000, 15
_SCALE_LOGS, _SCALE_LOGS_PER_FILE, _SCALE_COMMITS = 48, 12, 64

# A command's start-up would hide a search, so these are calls in one process. Each is made twice,
# and the first brings its files into the page cache.
_SEARCHES = """
import json, statistics, sys, time
from ctingest import Client
client, found = Client(table=sys.argv[1]), {}
for name, calls in json.loads(sys.argv[2]).items():
    times, keys = [], []
    for patterns, options in calls:
        client.search(*patterns, **options)
        began = time.perf_counter()
        rows = client.search(*patterns, **options).rows
        times.append(time.perf_counter() - began)
        keys.append(sorted(zip(rows["source_url"].to_pylist(), rows["cert_index"].to_pylist())))
    found[name] = statistics.median(times), keys
print(json.dumps(found))
"""


def in_turn(versions: Versions, rounds: int) -> Iterator[tuple[str, int]]:
    """Alternate the Pythons, so that a change in the machine's speed falls on both alike."""
    for number in range(rounds):
        for python in versions.pythons[:: -1 if number % 2 else 1]:
            yield python, number


def compare(work: Round, versions: Versions, rounds: int, targets: Mapping[str, float]) -> None:
    costs: dict[str, dict[str, list[Cost]]] = defaultdict(lambda: defaultdict(list))
    for python, number in in_turn(versions, rounds):
        for name, cost in work(python, number):
            costs[name][python].append(cost)
    for name, by_python in costs.items():
        both = [by_python[python] for python in versions.pythons]
        ours, theirs = (statistics.median(cost.cpu for cost in each) for each in both)
        peaks = " and ".join(f"{max(cost.peak for cost in each) / 1e6:.0f}" for each in both)
        what = f"{name} ({ours:.3g} and {theirs:.3g} CPU s; {peaks} MB)"
        report(what, ours / theirs, most=targets.get(name, math.inf))


def prepare(versions: Versions, flags: argparse.Namespace) -> None:
    """Make the other version's tables, which later runs use again."""
    traffic, other = versions.traffic, versions.other
    for each in (replace(traffic, late=0), replace(traffic, rows=traffic.rows // 10)):
        versions.full(other, each)
    versions.names(other)
    versions.indexed(other)


def size(versions: Versions, flags: argparse.Namespace) -> None:
    """Bytes a row after `optimize`."""
    none_late = replace(versions.traffic, late=0)
    for what, table_of, most in (
        ("full rows, none late", partial(versions.full, traffic=none_late), 0.35),
        ("full rows, a tenth late", versions.full, 0.45),
        ("names, a tenth late", versions.names, 1),
    ):
        ours, theirs = (live_bytes(table_of(python)) / flags.rows for python in versions.pythons)
        report(f"{what} ({ours:.1f} and {theirs:.1f} bytes a row)", ours / theirs, most=most)


def growth(versions: Versions, flags: argparse.Namespace) -> None:
    """The memory and CPU of `optimize` and of counting certificates, at two sizes."""
    traffic = versions.traffic
    sizes = replace(traffic, rows=traffic.rows // 10), traffic

    def count(python: str, traffic: Traffic) -> Cost:
        """The other version may lack the view."""
        query = "count(*) AS n FROM certificates"
        query = query if python == OURS else "count(DISTINCT tbs_sha256) AS n FROM ct"
        table = ("--table", versions.full(python, traffic))
        cost = ctingest("sql", f"SELECT {query}", *table, "--json", python=python)
        assert json.loads(cost.output)["rows"] == [{"n": traffic.count_certificates()}]
        return cost

    for what, cost_of in (("optimize", versions.optimizing), ("a count of certificates", count)):
        small, large = (cost_of(OURS, each) for each in sizes)
        theirs = cost_of(versions.other, traffic)
        report(f"{what} ({large.cpu:.1f} and {theirs.cpu:.1f} CPU s)", large.cpu / theirs.cpu)
        peaks = (
            f"{small.peak / 1e9:.2f} at a tenth of the rows; the other's {theirs.peak / 1e9:.2f}"
        )
        report(f"  peak GB ({peaks})", large.peak / 1e9, most=1)
        report("  CPU, against a tenth of the rows", large.cpu / small.cpu, most=11.5)


def search(versions: Versions, flags: argparse.Namespace) -> None:
    """The time of searches by the index, in the best of the rounds."""
    traffic = versions.traffic
    indexes = (traffic.size(0) * n // _LOOKUPS for n in range(_LOOKUPS))
    rows = [traffic.table(0, index, index + 1).to_pylist()[0] for index in indexes]
    newest = f"the newest 50 certificates of about {traffic.rows // 50:,} rows"
    calls = {
        "a lookup by name": [([row["all_domains"][0]], {}) for row in rows],
        "a lookup by hash": [([], {"sha256": row["sha256"]}) for row in rows],
        newest: [([f".{LARGE_DOMAIN}"], {"unique": True, "limit": 50})],
    }
    # The table ends with days of nothing but late copies, which a live table never has.
    issuing = {"unique": True, "limit": 50, "until": traffic.last_issued.isoformat()}
    calls[f"{newest}, up to the last one's issue"] = [([f".{LARGE_DOMAIN}"], issuing)]
    found = defaultdict(list)
    for python, _ in in_turn(versions, flags.rounds):
        cost = measure(python, "-c", _SEARCHES, versions.indexed(python), json.dumps(calls))
        found[python].append(json.loads(cost.output))
    for name in calls:
        both = [[each[name] for each in found[python]] for python in versions.pythons]
        answers = [keys for rounds in both for _, keys in rounds]
        assert all(all(keys) and keys == answers[0] for keys in answers), name
        ours, theirs = (min(seconds for seconds, _ in each) for each in both)
        what = f"{name} ({ours * 1000:.0f} and {theirs * 1000:.0f} ms)"
        report(what, ours / theirs, most=0.1 if name.startswith(newest) else 1)


def verify(versions: Versions, flags: argparse.Namespace) -> None:
    """`verify` of the whole table, and `verify` and `export` of one log."""
    traffic, middle = versions.traffic, versions.traffic.logs // 2
    tables = {python: versions.full(python) for python in versions.pythons}
    with tempfile.TemporaryDirectory() as folder, serving(traffic, FIRST_PORT) as logs:
        write_log_list(log_list := Path(folder, "logs.json"), logs)
        one = ("--log", logs[middle].url)

        def run(python: str, rows: int, counted_as: str, *words: object) -> Cost:
            cost = ctingest(*words, "--table", tables[python], "--json", python=python)
            assert json.loads(cost.output)[counted_as] == rows
            return cost

        def whole(python: str, number: int) -> Costs:
            yield "verify", run(python, traffic.rows, "verified", "verify", "--log-list", log_list)

        def one_log(python: str, number: int) -> Costs:
            command = partial(run, python, traffic.size(middle))
            yield "verify --log", command("verified", "verify", *one, "--log-list", log_list)
            sink = ("--plugin", discard.__file__, "--sink", "discard:", "--ledger", "ledger")
            yield "export --log", command("written", "export", *one, *sink)

        compare(whole, versions, 1, {"verify": 1.5})
        compare(one_log, versions, 1, {})


def large(versions: Versions, flags: argparse.Namespace) -> None:
    """Commands and a follower's commits, on a table of `--files` stand-in files."""
    first = flags.files // _SCALE_LOGS * FILE_ROWS
    traffic = Traffic(20_000, _SCALE_LOGS, folder=flags.folder, first=first)
    with tempfile.TemporaryDirectory(dir=flags.folder) as top, serving(traffic, FIRST_PORT) as logs:
        write_log_list(log_list := Path(top, "logs.json"), logs)

        def fetch(python: str, table: Path, number: int) -> Cost:
            source = ("--log", logs[number].url, "--log-list", log_list, "--from", first)
            return ctingest("run", *source, "--table", table, python=python)

        def make(python: str, table: Path) -> Cost:
            """The run leaves a summary that this Python wrote."""
            logs_per_file = _SCALE_LOGS_PER_FILE if python == OURS else 1
            stand_in_table(table, [log.url for log in logs], flags.files, logs_per_file)
            return fetch(python, table, 0)

        tables = {python: Path(top, str(n)) for n, python in enumerate(versions.pythons)}
        for python, table in tables.items():
            kept(made := versions.folder(python) / f"{flags.files}-files", partial(make, python))
            clone(made, table)

        def everyday(python: str, number: int) -> Costs:
            yield "run", fetch(python, tables[python], 1 + number)
            for name in ("gaps", "status"):
                yield name, ctingest(name, "--table", tables[python], "--json", python=python)

        def commits(python: str, number: int) -> Costs:
            log = logs[-1 - number]
            yield "a commit, with its fetch", _commit(python, tables[python], log, log_list)

        print(f"On {flags.files:,} files:")
        compare(everyday, versions, flags.rounds, {"gaps": 1.5})
        compare(commits, versions, flags.rounds, {"a commit, with its fetch": 1.5})


def _commit(python: str, table: Path, log: LoopbackLog, log_list: Path) -> Cost:
    """A follower's mean cost for a commit of one entry, compaction included."""
    whole, log.size = log.size, log.first
    source = ("--log", log.url, "--log-list", log_list, "--from", log.first, "--table", table)
    quickly = ("--poll", 0.05, "--commit-every", 0.05)
    with running(python, table.parent, "follow", *source, *quickly) as process:
        for number in range(_SCALE_COMMITS + 1):
            log.size, deadline = log.size + 1, time.monotonic() + 60
            while follow.current_indexes(table).get(log.url) != log.size:
                process.check_running()
                assert time.monotonic() < deadline, "the entry was not committed"
                time.sleep(0.01)
            if number == 0:
                cpu, began = process.cpu(), time.monotonic()
        cpu, wall, log.size = process.cpu() - cpu, time.monotonic() - began, whole
        return Cost(cpu / _SCALE_COMMITS, wall / _SCALE_COMMITS, process.memory(), "")


def followers(versions: Versions, flags: argparse.Namespace) -> None:
    """`follow` on 48 logs for `--seconds`, with each version's default settings."""
    load = follow.full_load(flags.seconds, flags.hours, flags.folder, flags.names)
    with ExitStack() as stack:
        both = [stack.enter_context(follow.following(load, python=p)) for p in versions.pythons]
        samples = follow.side_by_side(both, flags.seconds)
        for label, follower, own in zip(("This", "The other"), both, samples, strict=True):
            print(f"{label} version: {follow.describe(follower, own, flags.seconds)}")
        ours, theirs = map(follow.entries_a_cpu_second, samples)
        report("follow, compaction included", theirs / ours, most=1)
        follow.report_writes_and_memory(both[0], samples[0])


def commands(versions: Versions, flags: argparse.Namespace) -> None:
    """Copying, merging and searching logs that share no certificates."""
    entries = min(flags.rows, _COMMAND_ENTRIES)
    with LoopbackLog(entries, tiled=True) as tiled, LoopbackLog(entries, seed=1) as paged:
        compare(partial(_copy_and_search, tiled, paged), versions, flags.rounds, {})


def _copy_and_search(tiled: LoopbackLog, paged: LoopbackLog, python: str, number: int) -> Costs:
    def command(*words: object) -> Cost:
        return ctingest(*words, "--json", python=python)

    with tempfile.TemporaryDirectory() as folder:
        table, staging = ("--table", Path(folder, "ct")), ("--staging-path", Path(folder, "stg"))
        yield "run, tiles", command("run", "--log", tiled.url, "--from", 0, *table)
        yield "run, pages", command("run", "--log", paged.url, "--from", 0, *table, *staging)
        yield "merge", (merged := command("merge", *table, *staging))
        assert json.loads(merged.output)["inserted"] == paged.size
        first = json.loads(command("search", "*", "--limit", 1, *table).output)["results"][0]
        search = partial(command, "search", f".{first['all_domains'][0]}", *table)
        yield "search, by a scan", (scanned := search())
        yield "index", command("index", *table)
        yield "search, by the index", (found := search())
        assert json.loads(found.output)["results"] == json.loads(scanned.output)["results"] != []


PARTS = {"prepare": prepare, "size": size, "growth": growth, "search": search, "verify": verify}
PARTS |= {"large": large, "follow": followers, "commands": commands}


def main() -> None:
    parts = "\n".join(f"  {name:10}{part.__doc__}" for name, part in PARTS.items())
    parser = argparse.ArgumentParser(
        description=__doc__,
        epilog=f"parts:\n{parts}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("python", help="the Python that has the other ctingest")
    add("--only", nargs="+", choices=PARTS, default=list(PARTS), metavar="PART")
    add("--folder", type=Path, default=FOLDER, help="keep data here (default: %(default)s)")
    add("--reuse", action="store_true", help="also use again the tables that this version made")
    add("--names", type=Path, metavar="FILE.gz", help="real names, one on each line")
    add("--rows", type=int, default=5_000_000, help="default: %(default)s")
    add("--logs", type=int, default=12, help="default: %(default)s")
    add("--rate", type=float, default=2000, help="entries a second, by their timestamps")
    add("--files", type=int, default=500_000, help="default: %(default)s")
    add("--seconds", type=int, default=600, help="that compaction needs (default: %(default)s)")
    add("--hours", type=float, default=follow.HOURS, help="that the timestamps span in `follow`")
    add("--rounds", type=int, default=3, help="of the quicker measurements")
    flags = parser.parse_args()
    flags.folder = flags.folder.absolute()
    flags.folder.mkdir(parents=True, exist_ok=True)
    traffic = Traffic(flags.rows, flags.logs, 0.1, flags.rate, flags.folder, flags.names)
    versions = Versions(os.path.abspath(flags.python), traffic)
    if versions.other == OURS:
        parser.error("that is this Python; name the one of another installation")
    if not flags.reuse:
        shutil.rmtree(versions.folder(OURS), ignore_errors=True)
    print(f"{machine()}. A ratio is this version's figure over the other's.", flush=True)
    with tempfile.TemporaryDirectory() as cache:
        os.environ["XDG_CACHE_HOME"] = cache
        for name in flags.only:
            began = time.monotonic()
            PARTS[name](versions, flags)
            print(f"({name} took {time.monotonic() - began:.0f} s)", flush=True)


if __name__ == "__main__":
    main()
