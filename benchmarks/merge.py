"""Merging 200,000 staged rows that overlap nothing into 500,000, against one plain MERGE."""

import json
import os
import shutil
import sys
import tempfile
from pathlib import Path

from benchmarks.support.measure import ctingest, machine, measure
from ctingest_demo.log import LoopbackLog

_PLAIN = """
import sys
from deltalake import DeltaTable
main, staging = map(DeltaTable, sys.argv[1:3])
if sys.argv[3] == "merge":
    on = "t.source_url = s.source_url AND t.cert_index = s.cert_index"
    merge = main.merge(staging.scan().read_all(), on, source_alias="s", target_alias="t")
    print(merge.when_not_matched_insert_all().execute()["num_target_rows_inserted"])
"""


def main() -> None:
    print(machine(), flush=True)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        with LoopbackLog(700_000, tiled=True) as log:
            run = ("run", "--log", log.url)
            ctingest(*run, "--from", 0, "--to", 500_000, "--table", folder / "ct")
            ctingest(*run, "--from", 500_000, "--table", folder / "stg")

        def copies(label: str) -> list[Path]:
            pair = [folder / label / table for table in ("ct", "stg")]
            return [shutil.copytree(folder / p.name, p, copy_function=os.link) for p in pair]

        pair = copies("plain")
        idle, plain = (measure(sys.executable, "-c", _PLAIN, *pair, w) for w in ("open", "merge"))
        assert int(plain.output) == 200_000
        base = plain.cpu - idle.cpu
        print(f"one plain MERGE: {base:.2f} CPU s, {plain.peak / 1e6:,.0f} MB")
        for strategy in ("auto", "merge-into"):
            table, staging = copies(strategy)
            command = ("merge", "--table", table, "--staging-path", staging, "--json")
            cost, idle = (ctingest(*command, "--strategy", strategy) for _ in range(2))
            assert json.loads(cost.output)["inserted"] == 200_000
            cpu = cost.cpu - idle.cpu
            print(
                f"{strategy}: {cpu:.2f} CPU s ({cpu / base:.2f} of that), {cost.peak / 1e6:,.0f} MB"
            )
    print("targets: auto under 0.2 of the plain MERGE; both under 1,000 MB")


if __name__ == "__main__":
    main()
