"""`ctingest demo`: the real commands, run one after another against two loopback logs."""

import json
import logging
import random
import shlex
import subprocess
import time
from pathlib import Path
from typing import Any

import pyarrow as pa
from deltalake import DeltaTable

from ctingest import Context, Error, Report, Settings
from ctingest_demo import live
from ctingest_demo.certificates import make_entries, make_entry
from ctingest_demo.commands import demo_folder, start
from ctingest_demo.log import LoopbackLog, Request
from ctingest_demo.server import Reply
from ctingest_shared.duckdb import connect

logger = logging.getLogger("ctingest.demo")

_WATCH_LIST = ".harborbank.example\n~harborbank.example\n"
_UNEXPECTED = ("vpn.harborbank.example", "harb0rbank.example")
_QUERY = """
    SELECT source_url, count(*) AS rows, count(DISTINCT cert_index) AS entries,
           count(*) FILTER (len(list_filter(all_domains, lambda n: n LIKE '*.%')) > 0) AS wildcards
    FROM ct GROUP BY source_url ORDER BY rows DESC
"""


def run(context: Context) -> Report:
    if (settings := context.settings)["serve"]:
        return live.run(settings)
    rng, now = random.Random(2), round(time.time() * 1000)
    entries = [*make_entries(2998), *(make_entry(rng, now, names=[name]) for name in _UNEXPECTED)]
    with demo_folder(settings["dir"]) as folder, LoopbackLog(entries, page_size=250) as paged:
        with LoopbackLog(2000, tiled=True, seed=1) as tiled:
            steps = _tour(folder, paged, tiled, settings)
        answer = _query(folder / "ct")
    kept = (
        f"The table is {folder / 'ct'}" if settings["dir"] else "To keep the table, pass --dir DIR"
    )
    lines = [
        "",
        "7. Ask the table: how many entries does each log have, and how many are for wildcards?",
        *(
            f"{row['source_url']}: {row['rows']:,} rows, {row['entries']:,} distinct entries, "
            f"{row['wildcards']:,} with a wildcard"
            for row in answer
        ),
        kept,
    ]
    return Report({**steps, "answer": answer}, lines)


def _tour(
    folder: Path, paged: LoopbackLog, tiled: LoopbackLog, settings: Settings
) -> dict[str, Any]:
    def step(title: str, *words: str, expect: int = 0) -> Any:
        logger.info("")
        logger.info("%s", title)
        logger.info("$ ctingest %s", shlex.join(words))
        return _command(folder, words, expect, settings)

    def outage(request: Request, _: Reply) -> Reply | None:
        lost = (
            request.kind == "entries" and request.indexes[0] < 1250 and request.indexes[-1] >= 1024
        )
        return Reply(b"try later", 503) if lost else None

    logger.info("Two logs are running on this machine: one speaks RFC 6962, the other static CT.")
    paged.fault = tiled.fault = outage
    operator = {"name": "Demo", "logs": [paged.listing()], "tiled_logs": [tiled.listing()]}
    (folder / "logs.json").write_text(json.dumps({"operators": [operator]}))
    logs, staging = ("--log-list", "logs.json", "--logs", "all"), ("--staging-path", "stg")
    steps = {}
    steps["run"] = step(
        "1. Copy both logs while each fails to serve one range. The run reports it.",
        *("run", *logs, "--from", "0", "--table", "ct", "--retry-for", "0.2"),
        expect=1,
    )
    paged.fault = tiled.fault = lambda request, reply: None
    steps["gaps"] = step("2. Find the gaps from the table alone.", "gaps", "--table", "ct")
    steps["staged"] = step(
        "3. The logs have recovered. Fetch only the gaps, into a staging table.",
        *("run", "--plugin", "staging", *staging, "--table", "ct"),
    )
    steps["merge"] = step("4. Merge them in.", "merge", *staging, "--table", "ct")
    steps["check"] = step("   No gap is left.", "gaps", "--table", "ct", "--check")
    steps["verify"] = step(
        "5. Prove the rows against the logs' signed heads.", "verify", "--table", "ct"
    )
    (folder / "domains.txt").write_text(_WATCH_LIST)
    steps["watch"] = step(
        "6. Alert on the certificates for harborbank.example, and for its lookalikes.",
        *("watch", "--watchlist", "domains.txt", "--table", "ct"),
    )
    return steps


def _command(folder: Path, words: tuple[str, ...], expect: int, settings: Settings) -> Any:
    flags = [f"--{name}" for name in ("json", "quiet") if settings[name]]
    with start(
        folder, [*words, *flags], stdout=subprocess.PIPE if settings["json"] else None
    ) as child:
        output, _ = child.communicate()
    if child.returncode != expect:
        raise Error(
            f"`ctingest {words[0]}` exited with {child.returncode}", remedy="see its message above"
        )
    return json.loads(output) if settings["json"] else None


def _query(table: Path) -> list[dict[str, Any]]:
    columns = ["source_url", "cert_index", "all_domains"]
    rows = pa.RecordBatchReader.from_stream(DeltaTable(table).scan(columns)).read_all()
    with connect() as db:
        db.register("ct", rows)
        return list(pa.table(db.sql(_QUERY)).to_pylist())
