"""`search` against a hand-written DuckDB query, and a sink that discards against the Delta sink."""

import argparse
import json
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

from benchmarks.support import discard
from benchmarks.support.measure import ctingest, machine, measure
from benchmarks.support.tables import fetch, optimize
from benchmarks.support.traffic import Traffic

_BY_HAND = """
import duckdb, sys
table, name = sys.argv[1:]
print(len(duckdb.connect(config={"autoinstall_known_extensions": False}).execute(
    "SELECT source_url, cert_index, seen, update_type, all_domains, issuer_aggregated,"
    " serial_number, not_before, not_after, sha256 FROM read_parquet($1) WHERE len(list_filter("
    "all_domains, lambda n: lower(n) = $2 OR ends_with(lower(n), '.' || $2))) > 0",
    [table + "/seen_date=*/*.parquet", name],
).to_arrow_table()))
"""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=2_000_000)
    traffic = Traffic(parser.parse_args().rows)
    print(machine(), flush=True)
    with tempfile.TemporaryDirectory() as name:
        large, small = Path(name, "large"), Path(name, "small")
        discarding = ("--plugin", discard.__file__, "--sink", "discard:")
        ratio = fetch(traffic, Path(name, "none"), *discarding).cpu / fetch(traffic, large).cpu
        optimize(large)
        fetch(replace(traffic, rows=100), small)
        print(f"a sink that discards: {ratio:.2f} of the Delta sink's CPU (target: 1)")

        first = json.loads(ctingest("search", "*", "--table", small, "--json").output)
        domain = first["results"][0]["all_domains"][0]
        found = set()
        seconds = {}
        for label, search in (
            ("search", lambda table: ctingest("search", f".{domain}", "--table", table, "--json")),
            ("DuckDB", lambda table: measure(sys.executable, "-c", _BY_HAND, table, domain)),
        ):
            costs = [(search(large), search(small)) for _ in range(7)]
            output = json.loads(costs[0][0].output)
            found.add(output if label == "DuckDB" else len(output["results"]))
            seconds[label] = min(a.wall for a, _ in costs) - min(b.wall for _, b in costs)
            print(f"{label}: {seconds[label]:.2f} s, {max(a.peak for a, _ in costs) / 1e6:,.0f} MB")
        assert len(found) == 1 <= min(found)
        print(f"ratio: {seconds['search'] / seconds['DuckDB']:.2f} (target: 2)")
        everything = ctingest("search", "*", "--unique", "--limit", 1, "--table", large)
        print(f"with every row matching: {everything.peak / 1e6:,.0f} MB (target: 1,000)")


if __name__ == "__main__":
    main()
