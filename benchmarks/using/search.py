"""`search` against a hand-written DuckDB query, and a sink that discards against the Delta sink."""

import json
import statistics
import sys
import tempfile
from pathlib import Path

from benchmarks.support import discard
from benchmarks.support.measure import ctingest, machine, measure
from ctingest_demo.log import LoopbackLog

_ROWS_IN_A_LOG, _LOGS = 200_000, 10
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
    print(machine(), flush=True)
    with tempfile.TemporaryDirectory() as name:
        large, small = Path(name, "large"), Path(name, "small")
        source = LoopbackLog(_ROWS_IN_A_LOG, tiled=True)
        delta, discarding = [], []
        for number in range(_LOGS):
            with source as log:  # on a new port, so it is another log
                run = ("run", "--log", log.url, "--from", 0, "--verify", "off")
                delta.append(ctingest(*run, "--table", large).cpu)
                if number < 3:
                    discarding.append(
                        ctingest(*run, "--plugin", discard.__file__, "--sink", "discard:").cpu
                    )
                if number == 0:
                    ctingest(*run, "--to", 1, "--table", small)
        ratio = statistics.median(discarding) / statistics.median(delta[:3])
        print(f"a sink that discards: {ratio:.2f} of the Delta sink's CPU (target: 1)")

        first = json.loads(ctingest("search", "*", "--table", small, "--json").output)
        domain = first["results"][0]["all_domains"][0]
        seconds = {}
        for label, search in (
            ("search", lambda table: ctingest("search", f".{domain}", "--table", table, "--json")),
            ("DuckDB", lambda table: measure(sys.executable, "-c", _BY_HAND, table, domain)),
        ):
            costs = [(search(large), search(small)) for _ in range(7)]
            output = json.loads(costs[0][0].output)
            assert (output if label == "DuckDB" else len(output["results"])) == _LOGS
            seconds[label] = min(a.wall for a, _ in costs) - min(b.wall for _, b in costs)
            print(f"{label}: {seconds[label]:.2f} s, {max(a.peak for a, _ in costs) / 1e6:,.0f} MB")
        print(f"ratio on 2 million rows: {seconds['search'] / seconds['DuckDB']:.2f} (target: 2)")
        everything = ctingest("search", "*", "--unique", "--limit", 1, "--table", large)
        print(f"with every row matching: {everything.peak / 1e6:,.0f} MB (target: 1,000)")


if __name__ == "__main__":
    main()
