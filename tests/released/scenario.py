"""Commands whose output and stored files are compared between releases.

The logs have fixed URLs, entries and keys, so that what one release stored, another can continue.
"""

import base64
import json
import os
import signal
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import httpx
from cryptography.hazmat.primitives.asymmetric import ec
from prometheus_client.parser import text_string_to_metric_families

from ctingest_demo.certificates import LogEntry, make_entries
from ctingest_demo.log import PATH, LoopbackLog
from ctingest_demo.server import Server
from tests.support.commands import free_port, status_of, wait_until

# Nothing listens on these ports. Requests reach the logs through a proxy on loopback.
PAGED, TILED = (f"http://127.0.0.1:{port}{PATH}" for port in (7, 9))
SIZE = 40
LIST = "--log-list list.json --retry-for 0"

# Fills the folder that is kept as `stored.tar.xz`.
STORING = [
    f"run {LIST} --logs all --from 0 --to 10 --table ct",
    f"run {LIST} --logs all --from 10 --to 15 --table ct",
    "optimize --table ct",
    f"run {LIST} --logs all --from 20 --to 25 --table ct",
    f"run {LIST} --table ct --staging-path stg --to 18",
    f"run {LIST} --log {PAGED} --from 0 --to 10 --sink jsonl:all.jsonl",
    f"run {LIST} --log {PAGED} --from 0 --to 20 --sink jsonl:some.jsonl --match *a*",
    *(
        f"run {LIST} --log {PAGED} --catalog {engine}:///{engine}.db --checkpoint-every 2 {flags}"
        for engine in ("sqlite", "duckdb")
        for flags in (
            f"--table in-{engine} --from 0 --to 5",
            f"--table in-{engine} --from 10 --to 15",
            f"--table in-{engine} --staging-path stg-{engine}",
        )
    ),
]
FOLLOWING = f"follow {LIST} --logs all --from 5 --table live --state-file live.json"

# Run in an empty folder. Their JSON and exit codes are kept in `interface.json`.
CATALOG = "--catalog sqlite:///catalog.db --table one"
REPORTING = [
    f"logs {LIST.rpartition(' --')[0]}",
    "gaps --from x",
    "verify --table ct",
    f"run {LIST} --logs all --from 0 --to 10 --table ct",
    f"run {LIST} --logs all --from 20 --to 30 --table ct",
    "gaps --table ct",
    "gaps --table ct --check",
    f"status {LIST} --table ct",
    "search .example --limit 2 --table ct",
    f"run {LIST} --table ct --staging-path stg",
    "merge --table ct --staging-path stg --dry-run",
    "merge --table ct --staging-path stg",
    "merge --table ct --staging-path ct",
    f"verify {LIST} --table ct --deep --repair",
    "optimize --table ct --vacuum --retention 0",
    "export --table ct --sink jsonl:out.jsonl",
    f"run {LIST} --log http://127.0.0.1:1/down --from 0 --to 5 --table ct",
    f"run {LIST} --log {PAGED} --last 1 --table one",
    *(f"catalog {name} {CATALOG}" for name in ("import", "status", "verify", "retry")),
    f"catalog reconcile --rebuild {CATALOG}",
    "run --table one",
    f"catalog detach {CATALOG}",
]


def save_entries():
    """The entries are stored too, so that `make_entries` is free to change."""
    made = {url: make_entries(SIZE, tiled=url == TILED) for url in (PAGED, TILED)}
    encoded = {
        url: [[_text(part) for part in (e.leaf, e.precertificate or b"", *e.chain)] for e in each]
        for url, each in made.items()
    }
    Path("entries.json").write_text(json.dumps(encoded))


@contextmanager
def serve_logs(entries_file):
    """Yields the two logs and the variables that lead to them, and writes `list.json`."""
    logs = {}
    for url, encoded in json.loads(Path(entries_file).read_text()).items():
        parts = [list(map(base64.b64decode, entry)) for entry in encoded]
        entries = [LogEntry(leaf, pre or None, tuple(chain)) for leaf, pre, *chain in parts]
        log = logs[url.split("/")[2]] = LoopbackLog(entries, tiled=url == TILED)
        log.url, log.private_key = url, ec.derive_private_key(len(logs), ec.SECP256R1())
    paged, tiled = logs.values()
    operator = {"name": "Loopback", "logs": [paged.listing()], "tiled_logs": [tiled.listing()]}
    Path("list.json").write_text(json.dumps({"operators": [operator]}))

    def answer(target, headers):
        if headers["Host"] not in logs:
            raise ConnectionAbortedError
        return logs[headers["Host"]].answer(target, headers)

    proxy = Server(answer)
    try:
        yield paged, tiled, {"HTTP_PROXY": proxy.origin}
    finally:
        proxy.close()


def follow_until(words, variables, entries):
    """Follow until that many entries are committed. Returns the JSON, the metrics and /health."""
    origin = f"http://127.0.0.1:{free_port()}"
    flags = ["--json", "--poll", "0.05", "--commit-every", "0.05", "--metrics", origin[7:]]
    command = [sys.executable, "-m", "ctingest", *words.split(), *flags]

    def samples():
        text = httpx.get(f"{origin}/metrics", trust_env=False).text
        return [s for family in text_string_to_metric_families(text) for s in family.samples]

    def committed():
        return sum(sample.value for sample in samples() if sample.name == "ctingest_entries_total")

    with subprocess.Popen(command, env=os.environ | variables, stdout=subprocess.PIPE) as process:
        try:
            wait_until(lambda: status_of(f"{origin}/health") == 200 and committed() == entries)
            metrics = {s.name: sorted(s.labels) for s in samples() if s.name.startswith("ctingest")}
            health = httpx.get(f"{origin}/health", trust_env=False).json()
        finally:
            process.send_signal(signal.SIGTERM)
        report = json.loads(process.stdout.read())
    assert process.returncode == 0
    return report, metrics, health


def comparable(output):
    """The JSON of a command, without the working folder and without the wording of messages."""

    def without_messages(pairs):
        return {key: bool(value) if key in ("error", "reason") else value for key, value in pairs}

    return json.loads(output.replace(os.getcwd(), "."), object_pairs_hook=without_messages)


def _text(data):
    return base64.b64encode(data).decode()
