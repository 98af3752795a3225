"""Tables of made-up traffic, which are slow to make, and so are kept for later runs."""

import json
import os
import shutil
import sys
from collections.abc import Callable
from pathlib import Path

import pyarrow as pa
from deltalake import DeltaTable

from benchmarks.support.measure import Cost, ctingest
from benchmarks.support.served import serving
from benchmarks.support.traffic import Traffic
from ctingest_demo.sharing import write_log_list

# A kept table has its logs' URLs, so their ports are fixed. These are below the ephemeral ports.
FIRST_PORT = 21_000


def kept(table: Path, make: Callable[[Path], Cost]) -> Cost:
    """Make a table unless an earlier call has finished it, and return what making it cost."""
    if not (note := table.with_name(f"{table.name}.json")).exists():
        print(f"Making {table}", flush=True)
        shutil.rmtree(table, ignore_errors=True)
        table.parent.mkdir(parents=True, exist_ok=True)
        note.write_text(json.dumps(vars(make(table))))
    return Cost(**json.loads(note.read_text()))


def fetch(traffic: Traffic, table: Path, *flags: object, python: str = sys.executable) -> Cost:
    with serving(traffic, FIRST_PORT) as logs:
        write_log_list(log_list := table.with_name("logs.json"), logs)
        source = ("--log-list", log_list, "--logs", "all", "--from", 0)
        cost = ctingest("run", *source, "--table", table, "--json", *flags, python=python)
    result = json.loads(cost.output)
    assert result["written"] == result["verified"] == traffic.rows
    return cost


def optimize(table: Path, python: str = sys.executable) -> Cost:
    return ctingest("optimize", "--table", table, "--vacuum", "--retention", 0, python=python)


def clone(table: Path, to: Path) -> None:
    """Link the data files, which never change, and copy the rest."""

    def copy(source: str, target: str) -> None:
        (os.link if "seen_date=" in source else shutil.copy2)(source, target)

    shutil.copytree(table, to, copy_function=copy)


def live_files(table: Path) -> pa.Table:
    return pa.table(DeltaTable(table).get_add_actions())


def live_bytes(table: Path) -> int:
    return sum(live_files(table)["size_bytes"].to_pylist())
