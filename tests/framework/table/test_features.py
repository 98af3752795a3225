"""Every feature that reads a table needs only the `Table` contract."""

import json
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import pytest

from ctingest import Client, Retryable
from tests.support.commands import free_port, status_of, wait_until
from tests.support.named import issued
from tests.support.tables import assert_equals_log

MEMORY = ("--sink", "memory:ct")


@pytest.fixture
def log(serve):
    return serve([issued("old.corp.test", age=90_000), issued("a.corp.test"), issued("b.test")])


@pytest.fixture
def add(cli, log):
    def run(*names):
        for name in names:
            log.append(issued(name))
        cli("run", *MEMORY, "--log", log.url, "--from", 0)

    run()
    return run


def names(cli, *flags):
    return cli("search", ".corp.test", *MEMORY, "--format", "names", *flags).out.split()


def test_search_and_the_index(cli, add):
    assert names(cli) == ["a.corp.test", "old.corp.test"]
    assert cli("index", *MEMORY, "--json").json["added"] == 3
    add("c.corp.test")
    assert names(cli) == names(cli, "--no-index") == ["a.corp.test", "c.corp.test", "old.corp.test"]
    assert names(cli, "--at-version", 1) == ["a.corp.test", "old.corp.test"]
    assert cli("index", *MEMORY, "--json").json["added"] == 1


def test_sql_verify_and_keep(cli, add):
    assert cli("sql", "SELECT count(*) AS n FROM ct", *MEMORY, "--json").json["rows"] == [{"n": 3}]
    assert cli("verify", *MEMORY, "--deep", "--json").json["verified"] == 3
    assert cli("optimize", *MEMORY, "--keep", "1d", "--json").json["deleted"] == 1
    assert names(cli) == ["a.corp.test"]


def test_a_replica(cli, add, log):
    cli("run", *MEMORY, "--also", "delta:copy")
    assert_equals_log("copy", log)


def test_alerts(cli, add):
    Path("list").write_text(".corp.test")

    def alerts():
        found = cli("watch", *MEMORY, "--watchlist", "list", "--json").json["alerts"]
        return sorted(name for alert in found for name in alert["matched"])

    assert alerts() == ["a.corp.test", "old.corp.test"]
    add("c.corp.test", "d.test")
    assert (alerts(), alerts()) == (["c.corp.test"], [])


def test_the_feed(add):
    client, url = Client(sink="memory:ct"), f"http://127.0.0.1:{(port := free_port())}"
    with ThreadPoolExecutor() as pool:
        serving = pool.submit(client.serve, listen=port)
        try:
            wait_until(lambda: serving.done() or status_of(f"{url}/health") == 200)
            cursor = httpx.get(f"{url}/example.json", trust_env=False).json()["cursor"]
            add("c.corp.test")
            stream = f"{url}/sse?stream=domains&cursor={cursor}"
            with httpx.stream("GET", stream, trust_env=False, timeout=60) as reply:
                line = next(line for line in reply.iter_lines() if line.startswith("data:"))
        finally:
            client.interrupt()
        serving.result()
    assert json.loads(line[5:])["data"] == ["c.corp.test"]


def test_a_sink_that_is_no_table_is_refused_in_one_line(cli):
    assert "needs a table" in cli("search", "x.test", "--sink", "jsonl:out", code=2).line


@pytest.mark.parametrize(("fails_after", "code", "found"), [(0, 0, 3), (1, 1, 0)])
def test_a_scan_that_asks_for_a_retry_is_not_taken_to_have_ended(
    cli, add, memory_table, monkeypatch, fails_after, code, found
):
    snapshots, failures = sys.modules[memory_table].Snapshot, [Retryable("it is busy")]

    class Scan:
        def __init__(self, snapshot):
            self.rows = snapshot.rows

        def __iter__(self):
            for number in range(len(self.rows)):
                if number == fails_after and failures:
                    raise failures.pop()
                yield self.rows[number : number + 1]

    monkeypatch.setattr(snapshots, "scan", lambda snapshot, **hints: Scan(snapshot))
    result = cli("search", "*.test*", *MEMORY, "--format", "names", code=code)
    assert len(result.out.split()) == found
    assert ("it is busy" in result.err) == bool(code)
