import os
import subprocess
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread

import pytest

from ctingest import Error
from ctingest_delta_sink.storage import leases
from ctingest_delta_sink.storage.factory import locate
from tests.support.commands import Result, free_port
from tests.support.tables import assert_equals_log


@pytest.mark.parametrize("remote", ["main", "staging", "both"])
def test_main_and_staging_may_each_be_on_s3(cli, serve, fill, s3, remote, strategy):
    log = serve(1200)
    table = f"{s3}/a b/ct" if remote != "staging" else "ct"
    staging = f"{s3}/stg" if remote != "main" else "stg"
    fill(log, table, (0, 10))
    cli("run", "--from", 0, "--table", table, "--staging-path", staging)
    fill(log, table, (1190, 1200))
    merge = ("merge", "--staging-path", staging, "--strategy", strategy, "--json")
    assert cli(*merge, "--dry-run").json == {"inserted": 1180, "skipped": 10}
    assert cli(*merge).merged == (1180, 10)
    assert_equals_log(table, log)
    assert cli("verify", "--table", table, "--json").json["verified"] == 1200
    assert not locate(staging).names()


def test_two_runs_and_then_two_merges_at_once(spawn, log, s3):
    pair = ("--table", f"{s3}/ct", "--staging-path", f"{s3}/stg", "--json")
    for command, key in (
        (("run", "--log", log.url, "--from", 0), "written"),
        (("merge",), "inserted"),
    ):
        results = [Result.of(process) for process in [spawn(*command, *pair) for _ in range(2)]]
        assert [result.code for result in results] == [0, 0], results
        assert sum(result.json[key] for result in results) == 40
    assert_equals_log(f"{s3}/ct", log)


def test_staging_may_not_overlap_main(cli, s3):
    for staging in (f"{s3}//ct/", f"{s3}/ct/stg", s3):
        assert (
            "main table"
            in cli("merge", "--table", f"{s3}/ct", "--staging-path", staging, code=2).line
        )


@pytest.mark.parametrize(
    ("change", "table", "says"),
    [
        ({}, "s3://no-such-bucket/ct", "create the bucket"),
        (
            {"AWS_SECRET_ACCESS_KEY": "wrong-and-secret", "AWS_SESSION_TOKEN": ""},
            None,
            "AWS_SECRET_ACCESS_KEY",
        ),
        ({"AWS_ACCESS_KEY_ID": "nobody"}, None, "AWS_ACCESS_KEY_ID"),
        ({"AWS_ACCESS_KEY_ID": ""}, None, "needs credentials"),
        ({"AWS_ENDPOINT_URL": "closed"}, None, "does not answer"),
        ({}, "s3://tester:wrong-and-secret@tests/ct", "keys belong in"),
    ],
)
def test_a_store_that_cannot_be_used_is_one_line_before_any_work(
    cli, log, s3, monkeypatch, change, table, says
):
    for name, value in change.items():
        monkeypatch.setenv(name, f"http://127.0.0.1:{free_port()}" if value == "closed" else value)
    result = cli("run", "--log", log.url, "--from", 0, "--table", table or s3, "-v", code=None)
    assert result.code
    assert says in result.line
    assert "secret" not in result.line
    assert not log.requests


class Unconditional(BaseHTTPRequestHandler):
    """An empty store that accepts every put."""

    def do_GET(self):
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        body = b"<Result></Result>"
        self.send_response(200)
        for header in (("ETag", '"1"'), ("Content-Length", len(body)), ("Connection", "close")):
            self.send_header(*header)
        self.end_headers()
        self.wfile.write(body)

    do_PUT = do_POST = do_DELETE = do_GET

    def log_message(self, *_):
        pass


def test_a_store_without_conditional_put_is_refused(cli, log, monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), Unconditional) as server:
        Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{server.server_address[1]}")
        for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"):
            monkeypatch.setenv(name, "anything")
        flags = ("--table", "s3://bucket/ct", "--retry-for", 0)
        line = cli("run", "--log", log.url, "--from", 0, *flags, code=1).line
        server.shutdown()
    assert "no conditional put" in line
    assert not any(request.kind == "entries" for request in log.requests)


def test_leases_exclude_each_other_as_locks_do_and_expire(s3, monkeypatch):
    store = locate(s3)
    with store.lock("x", shared=True), store.lock("x", shared=True, wait=False) as also:
        with store.lock("x", wait=False) as alone:
            assert (also, alone) == (True, False)
        monkeypatch.setattr(leases, "LIFETIME", 0)
        with pytest.raises(Error, match="lease"):
            store.sync(())
        with store.lock("x", wait=False) as alone:
            assert alone
    assert not store.names()


def test_a_followers_lapsed_lease_fails_no_commit(s3, monkeypatch):
    with locate(s3).lock("follower-1") as held:
        monkeypatch.setattr(leases, "LIFETIME", 0)
        locate(s3).sync(())
    assert held


def test_variables_from_a_windows_file_work(cli, log, s3, monkeypatch):
    for name in ("AWS_ACCESS_KEY_ID", "AWS_ENDPOINT_URL", "AWS_REGION"):
        monkeypatch.setenv(name, os.environ[name] + " \r")
    before = dict(os.environ)
    cli("run", "--log", log.url, "--from", 0, "--table", s3)
    assert_equals_log(s3, log)
    assert os.environ == before


@pytest.mark.parametrize("token", ["wrong-token\r", "\r"])
def test_a_session_token_from_a_windows_file_does_not_crash(cli, log, s3, monkeypatch, token):
    monkeypatch.setenv("AWS_SESSION_TOKEN", token)
    result = cli(
        "run", "--log", log.url, "--from", 0, "--table", s3, code=1 if token.strip() else 0
    )
    assert "panic" not in result.err


def test_the_keys_do_not_reach_the_environment_of_child_processes(cli, log, s3):
    before = subprocess.check_output(["env"])
    cli("run", "--log", log.url, "--from", 0, "--table", s3)
    assert subprocess.check_output(["env"]) == before
