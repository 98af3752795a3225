"""`ctingest demo`: the real commands, run one after another against four loopback logs."""

import json
import logging
import shlex
import subprocess
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa
from deltalake import DeltaTable

from ctingest import Context, Error, Report, Settings
from ctingest_demo.commands import demo_folder, start
from ctingest_demo.live import command as live
from ctingest_demo.log import LoopbackLog, Request
from ctingest_demo.server import Reply
from ctingest_demo.sharing import SharingLogs, sharing_logs
from ctingest_shared.duckdb import connect

logger = logging.getLogger("ctingest.demo")

_WATCH_LIST = ".harborbank.example\n~harborbank.example\n"
_UNEXPECTED = ("vpn.harborbank.example", "harb0rbank.example")
_ENTRIES, _DAY = 5000, 86_400_000
_CERTIFICATES = "SELECT count(*) AS certificates, sum(entries) AS entries FROM certificates"
_QUERY = """
    SELECT source_url, count(*) AS rows, count(DISTINCT cert_index) AS entries,
           count(*) FILTER (len(list_filter(all_domains, lambda n: n LIKE '*.%')) > 0) AS wildcards
    FROM ct GROUP BY source_url ORDER BY rows DESC
"""


def run(context: Context) -> Report:
    if (settings := context.settings)["serve"]:
        return live.run(settings)
    with demo_folder(settings["dir"]) as folder:
        with sharing_logs(folder / "logs.json") as shared:
            _fill(shared)
            steps = _tour(folder, shared.logs, settings)
        answer = _query(folder / "ct")
    kept = (
        f"The table is {folder / 'ct'}" if settings["dir"] else "To keep the table, pass --dir DIR"
    )
    lines = [
        "",
        "9. Read it with another library. How many entries and wildcards does each log have?",
        *(
            f"{row['source_url']}: {row['rows']:,} rows, {row['entries']:,} distinct entries, "
            f"{row['wildcards']:,} with a wildcard"
            for row in answer
        ),
        kept,
    ]
    return Report({**steps, "answer": answer}, lines)


def _fill(shared: SharingLogs) -> None:
    """Issue the certificates five days ago, so that even their late copies are in the past."""
    at = round(time.time() * 1000) - 5 * _DAY
    for name in _UNEXPECTED:
        shared.issue(at, [name])
    while shared.unpublished < _ENTRIES:
        shared.issue(at := at + 1000)
    for _ in range(_ENTRIES):
        shared.publish_next()


def _tour(folder: Path, served: Sequence[LoopbackLog], settings: Settings) -> dict[str, Any]:
    def step(title: str, *words: str, expect: int = 0) -> Any:
        logger.info("")
        logger.info("%s", title)
        logger.info("$ ctingest %s", shlex.join(words))
        return _command(folder, words, expect, settings)

    def outage(request: Request, _: Reply) -> Reply | None:
        indexes = request.indexes
        lost = request.kind == "entries" and indexes.start < 768 and indexes.stop > 512
        return Reply(b"try later", 503) if lost else None

    logger.info("Four logs are running on this machine: two speak RFC 6962, and two static CT.")
    logger.info("As in real logs, a certificate and its precertificate are each in several.")
    for log in served:
        log.fault = outage
    logs, staging = ("--log-list", "logs.json", "--logs", "all"), ("--staging-path", "stg")
    steps = {}
    steps["run"] = step(
        "1. Copy the logs while each fails to serve one range. The run reports it.",
        *("run", *logs, "--from", "0", "--table", "ct", "--retry-for", "0.2"),
        expect=1,
    )
    for log in served:
        log.fault = lambda request, reply: None
    steps["gaps"] = step("2. Find the gaps from the table alone.", "gaps", "--table", "ct")
    steps["staged"] = step(
        "3. The logs have recovered. Fetch only the gaps, into a staging table.",
        *("run", "--plugin", "staging", *staging, "--table", "ct"),
    )
    steps["merge"] = step("4. Merge them in.", "merge", *staging, "--table", "ct")
    steps["check"] = step("   No gap is left.", "gaps", "--table", "ct", "--check")
    steps["optimize"] = step(
        "5. Put each certificate's rows side by side, where its copies take little space.",
        *("optimize", "--table", "ct"),
    )
    steps["verify"] = step(
        "6. Prove the rows against the logs' signed heads.", "verify", "--table", "ct"
    )
    (folder / "domains.txt").write_text(_WATCH_LIST)
    steps["watch"] = step(
        "7. Alert on the certificates for harborbank.example, and for its lookalikes.",
        *("watch", "--watchlist", "domains.txt", "--table", "ct"),
    )
    steps["count"] = step("8. Count each certificate once.", "sql", _CERTIFICATES, "--table", "ct")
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
