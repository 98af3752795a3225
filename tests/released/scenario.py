"""Commands whose output and stored files are compared between releases.

The logs have fixed URLs, entries and keys, so that what one release stored, another can continue.
"""

import base64
import json
import os
import random
import signal
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import httpx
from cryptography.hazmat.primitives.asymmetric import ec
from prometheus_client.parser import text_string_to_metric_families

from ctingest_demo.certificates import LogEntry, make_entries, make_entry, prefixed
from ctingest_demo.log import PATH, LoopbackLog
from ctingest_demo.server import Server
from tests.support.commands import free_port, get, status_of, wait_until

# Nothing listens on these ports. Requests reach the logs through a proxy on loopback.
PAGED, TILED = (f"http://127.0.0.1:{port}{PATH}" for port in (7, 9))
SIZE = 40
LIST = "--log-list list.json --retry-for 0"

# Fills the folder that is kept as `stored-VERSION.tar.xz`.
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
    f"run {LIST} --logs all --from 0 --to 30 --table kept --columns names,key_bits",
    "optimize --table kept --keep 1040w",
    f"run {LIST} --logs all --from 0 --to 20 --table indexed",
    "index --table indexed",
]
FOLLOWING = f"follow {LIST} --logs all --from 5 --table live --state-file live.json"
FOLLOWING_WITH_EVERYTHING = (
    f"{FOLLOWING} --catalog sqlite:///live.db --also jsonl:live.jsonl --watchlist domains.txt"
    " --notify exec:/bin/true"
)
WATCHING = "watch --table watched --watchlist domains.txt --retry-for 0"
EXPIRED = 3
"""How many entries at the start of each log were logged in 1990."""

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
    "index --table ct",
    "search .example --unique --details --limit 2 --table ct",
    "search .example --format names --limit 2 --table ct",
    f"show --log {PAGED} --index 7 --table ct",
    f"show {'0' * 64} --table ct",
    "sql SELECT/**/count(*)/**/n/**/FROM/**/ct --table ct",
    "sql nonsense --table ct",
    f"read --log {TILED} --columns seen,key_bits --until 2000-01-01 --table ct",
    "watch --watchlist domains.txt --table ct --notify exec:/bin/true",
    f"run {LIST} --log {PAGED} --from 0 --to 31 --table ct --also jsonl:also.jsonl",
    "watch --watchlist domains.txt --table ct --notify exec:/bin/true",
    "replicas --table ct",
    f"status {LIST} --daily --table ct",
    "optimize --table ct --keep 1040w --dry-run",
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
    for url, entries in made.items():
        for index in range(EXPIRED):
            extensions = b"\0" + prefixed(2, index.to_bytes(5)) if url == TILED else b""
            entries[index] = make_entry(
                random.Random(f"{url} {index}"), 631_152_000_000, extensions
            )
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
    Path("domains.txt").write_text(".example\n")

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
        text = get(f"{origin}/metrics").text
        return [s for family in text_string_to_metric_families(text) for s in family.samples]

    def committed():
        return sum(sample.value for sample in samples() if sample.name == "ctingest_entries_total")

    with subprocess.Popen(command, env=os.environ | variables, stdout=subprocess.PIPE) as process:
        try:
            wait_until(lambda: status_of(f"{origin}/health") == 200 and committed() == entries)
            metrics = {s.name: sorted(s.labels) for s in samples() if s.name.startswith("ctingest")}
            health = get(f"{origin}/health").json()
        finally:
            process.send_signal(signal.SIGTERM)
        report = json.loads(process.stdout.read())
    assert process.returncode == 0
    return report, metrics, health


def leave_work_undone(logs, run, variables):
    """Stores alerts that wait, a repair that a replica lacks, and cursors with more to give."""
    paged = logs[0]
    paged.size = SIZE
    fetch = f"run {LIST} --log {PAGED} --from 0"
    run(f"{fetch} --to 5 --table watched").check_returncode()
    # What is stored already has expired, so only the rows that are added later alert.
    for stop, flags, code in (
        (5, "--notify exec:/bin/true", 0),
        (8, "--notify exec:/bin/true", 0),
        (10, "--notify exec:/bin/true --expect-issuer Example", 0),
        (12, "--notify exec:/bin/false", 1),
    ):
        run(f"{fetch} --to {stop} --table watched").check_returncode()
        assert run(f"{WATCHING} {flags}").returncode == code

    true = list(paged.entries)
    paged.entries = [*true[:7], true[8], *true[8:]]
    run(
        f"{fetch} --to 10 --table repaired --verify off --also jsonl:replica.jsonl"
    ).check_returncode()
    paged.entries = true
    run(f"verify {LIST} --table repaired --repair").check_returncode()

    with serving("--table indexed --feed-window 5000w", variables) as http:
        cursors = {
            route: http.get(f"{route}&limit=5").json()["next_cursor"] for route in PAGED_ROUTES
        }
        cursors["feed"] = http.get("/latest.json").json()["messages"][-3]["cursor"]
    Path("cursors.json").write_text(json.dumps(cursors))


PAGED_ROUTES = [
    f"/api/query/{rest}" for rest in ("certs?q=*", "certs?q=*&unique=true", "names?q=*")
]
ROUTES = [
    *(f"{route}&limit=2" for route in PAGED_ROUTES),
    *("/api/query/certs?domain=*.example&issuer=example&from=2026-01-01&to=2026-12-31&limit=1",),
    *("/api/query/certs", "/api/query/certs?q=*&cursor=x", f"/api/cert/{'0' * 64}", "/api/logs"),
    *("/export.json?q=www.*", "/export.csv?q=www.*", "/export.csv?q=www.*&view=names"),
    *("/?q=%25.example&output=json&deduplicate=Y", "/example.json", "/latest.json", "/health"),
    *("/", "/?q=www.*", f"/cert?log={PAGED}&index=7", "/logs", "/live", "/openapi.json", "/none"),
]


@contextmanager
def serving(flags, variables):
    origin = f"http://127.0.0.1:{free_port()}"
    command = [sys.executable, "-m", "ctingest", "serve", "--listen", origin[7:], *flags.split()]
    with subprocess.Popen(command, env=os.environ | variables) as process:
        try:
            wait_until(lambda: status_of(f"{origin}/health") == 200)
            with httpx.Client(base_url=origin, trust_env=False, timeout=60) as http:
                yield http
        finally:
            process.terminate()


def ask_server(variables):
    """The status, the type and the form of each route's reply, from the table of `REPORTING`."""
    with serving("--table ct --log-list list.json --feed-window 5000w", variables) as http:
        found = {route: _describe_reply(http.get(route)) for route in ROUTES}
        found["/openapi.json"]["form"] = {
            path: {each["name"]: each["in"] for each in item["get"].get("parameters", ())}
            for path, item in http.get("/openapi.json").json()["paths"].items()
            if "get" in item
        }
        families = text_string_to_metric_families(http.get("/metrics").text)
        samples = (s for family in families for s in family.samples)
        found["/metrics"] = {s.name: sorted(s.labels) for s in samples if "ctingest" in s.name}
    return found


def _describe_reply(reply):
    kind = reply.headers["content-type"].partition(";")[0]
    form = {"application/json": lambda: _form(reply.json()), "text/csv": lambda: reply.text}
    headers = {k: v for k, v in reply.headers.items() if k == "x-ctingest-complete"}
    return {"status": reply.status_code, "type": kind, "form": form.get(kind, str)(), **headers}


def _form(value):
    """Its keys, and the types of its values."""
    if isinstance(value, dict):
        return {key: _form(item) for key, item in value.items()}
    return list(map(_form, value[:1])) if isinstance(value, list) else type(value).__name__


def comparable(output):
    """The JSON of a command, without the working folder and without the wording of messages."""

    def without_messages(pairs):
        varying = ("error", "reason", "text", "head_time", "bytes")
        return {key: bool(value) if key in varying else value for key, value in pairs}

    return json.loads(output.replace(os.getcwd(), "."), object_pairs_hook=without_messages)


def _text(data):
    return base64.b64encode(data).decode()
