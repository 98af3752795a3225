import json
import signal
import socket
import threading
import time
from pathlib import Path

import pytest
from cryptography.hazmat.primitives.asymmetric import ec
from prometheus_client.parser import text_string_to_metric_families

from ctingest_demo.server import Reply
from tests.support.commands import ROOT, Result, asked, free_port, get, status_of, wait_until
from tests.support.following import polled, stop
from tests.support.shared import store_spans
from tests.support.tables import assert_equals_log, delta, indexes, stored


@pytest.fixture
def growing(shared, tiled):
    """A log of 100 entries that can grow to 3,000, and a table with a gap among old entries."""

    def build(serve, tiled):
        log = serve(3000, tiled=tiled)
        log.size = 100
        store_spans(log, "ct", (0, 10), (20, 30))
        return log

    return shared(build, tiled)


def follow_to_150(follow, log):
    follower = follow("--log", log.url, "--state-file", "live.json")
    polled(log, 5)
    assert json.loads(Path("live.json").read_text())["logs"] == {}
    log.size = 150
    wait_until(lambda: stored("ct") == 70)
    return follower


def test_it_starts_at_the_head(follow, growing):
    assert stop(follow_to_150(follow, growing)).json["written"] == 50
    figures = json.loads(Path("live.json").read_text())["logs"][growing.url]
    assert (figures["current_index"], figures["tree_size"]) == (150, 150)


def test_it_is_idle_while_the_log_is(follow, growing):
    follow_to_150(follow, growing)
    version = delta("ct").version()
    growing.requests.clear()
    polled(growing, 10)
    assert delta("ct").version() == version
    assert {request.kind for request in growing.requests} == {"head"}


def test_it_fills_its_own_downtime_even_with_a_damaged_state_file(follow, growing):
    stop(follow_to_150(follow, growing))
    growing.size = 3000
    Path("live.json").write_text("{torn")
    follower = follow("--state-file", "live.json")
    wait_until(lambda: stored("ct") == 20 + 2900)
    assert "renamed to" in stop(follower, how=signal.SIGINT).err
    assert Path("live.json.damaged").read_text() == "{torn"
    assert indexes("ct") == [*range(10), *range(20, 30), *range(100, 3000)]


@pytest.mark.parametrize("pattern", ["nothing.invalid", "www.*"])
def test_it_counts_filtered_rows_as_run_does(cli, follow, log, pattern):
    flags = ("--log", log.url, "--from", 0, "--match", pattern, "--json")
    written = cli("run", *flags, "--sink", "jsonl:run").json["written"]
    assert (written > 0) == (pattern == "www.*")
    assert written < log.size
    follower = follow(*flags, "--sink", "jsonl:follow")
    wait_until(lambda: cli("gaps", *flags, "--sink", "jsonl:follow").json["entries"] == 0)
    assert stop(follower).json["written"] == written


def test_it_takes_over_from_another_services_state_and_keeps_its_other_fields(follow, log):
    state = {"version": 1, "mine": 1, "logs": {log.url + "/": {"current_index": 25, "also": 2}}}
    Path("live.json").write_text(json.dumps(state))
    follower = follow("--state-file", "live.json")
    wait_until(lambda: stored("ct") == 15)
    stop(follower)
    state = json.loads(Path("live.json").read_text())
    assert (state["mine"], list(state["logs"])) == (1, [log.url + "/"])
    assert state["logs"][log.url + "/"].items() >= {"current_index": 40, "also": 2}.items()


def test_the_head_comes_first_and_a_lost_span_is_asked_for_again(follow, serve):
    log = serve(12_000, page_size=500)
    log.fault = lambda request, _: (
        Reply(status=500) if request.kind == "entries" and 7 in request.indexes else None
    )
    follower = follow("--log", log.url, "--from", 0, "--retry-for", 0)
    wait_until(lambda: stored("ct") == 11_999)
    assert next(r for r in log.requests if r.kind == "entries").indexes.start > 3000
    log.fault = lambda *_: None
    wait_until(lambda: stored("ct") == 12_000)
    assert "[7, 8) is missing" in stop(follower).err


def test_a_signal_commits_the_buffer(follow, log):
    follower = follow("--log", log.url, "--from", 0, "--commit-every", 1000)
    wait_until(lambda: asked(log))
    polled(log, 5)
    assert stored("ct") == 0
    stop(follower)
    assert_equals_log("ct", log)


def test_a_second_signal_exits_at_once(spawn, log, install):
    stuck = "import time\nclass Sink:\n def write(self, b): open('writing', 'w'); time.sleep(99)\n"
    install(
        "stuck",
        stuck
        + "@ctingest.hookimpl\ndef ctingest_sink(url): return Sink() if url == 'x:' else None",
    )
    follower = spawn("follow", "--log", log.url, "--from", 0, "--commit-every", 0, "--sink", "x:")
    wait_until(Path("writing").exists)
    follower.terminate()
    wait_until(lambda: "Stopping" in follower.stderr.readline())
    stop(follower, code=1)


def test_a_live_follower_is_the_ceiling_and_a_dead_one_is_not(cli, follow, log, place):
    table, log.size = f"{place}/ct", 30
    follower = follow("--log", log.url, "--from", 20, "--poll", 1000, table=table)
    gaps = ("gaps", "--log", log.url, "--from", 0, "--table", table, "--json")
    wait_until(lambda: stored(table) == 10)
    log.size = 40
    wait_until(lambda: cli(*gaps).json["logs"][0]["ceiling"] == "the live follower")
    assert cli(*gaps, "--staging-path", "stg").spans("gaps") == [(0, 20)]
    assert "already writing" in cli("follow", "--log", log.url, "--table", table, code=1).line
    stop(follower, code=-9, how=signal.SIGKILL)
    assert cli(*gaps).spans("gaps") == [(0, 20), (30, 40)]


def test_it_rides_out_outages_of_a_log_and_of_the_storage_and_shows_them(follow, log):
    port, log.size = free_port(), 10
    health = f"http://127.0.0.1:{port}/health"
    follower = follow(
        "--log", log.url, "--from", 0, "--metrics", port, "--retry-for", 0, "--log-format", "json"
    )
    wait_until(lambda: stored("ct") == 10)
    assert status_of(health) == 200

    log.fault = lambda *_: Reply(status=503)
    wait_until(lambda: status_of(health) == 503)
    log.fault, log.size = lambda *_: None, 20
    wait_until(lambda: stored("ct") == 20 and status_of(health) == 200)

    Path("ct/_delta_log").rename("away")
    log.size = 40
    wait_until(lambda: get(health).json()["storage"])
    Path("away").rename("ct/_delta_log")
    wait_until(lambda: stored("ct") == 40 and status_of(health) == 200)

    families = text_string_to_metric_families(get(health.replace("health", "metrics")).text)
    figures = {(s.name, s.labels.get("outcome")): s.value for f in families for s in f.samples}
    assert figures["ctingest_entries_total", None] == figures["ctingest_tree_size", None] == 40
    assert figures["ctingest_lag_entries", None] == figures["ctingest_missing_entries", None] == 0
    assert figures["ctingest_commits_total", None] == 3
    assert figures["ctingest_storage_errors_total", None] > 0
    assert figures["ctingest_requests_total", "unreachable"] > 0
    lines = [json.loads(line) for line in stop(follower).err.splitlines()]
    assert any(line["level"] == "warning" and "is down" in line["message"] for line in lines)
    assert_equals_log("ct", log)


def test_stuck_entries_do_not_hold_up_the_head(follow, log):
    log.size = 0
    log.fault = lambda request, _: (
        Reply(status=500) if request.kind == "entries" and request.indexes[0] < 4 else None
    )
    follow("--log", log.url, "--retry-for", 1000)
    for size in (0, 1, 2, 3, 4, 40):
        log.size = size
        polled(log)
    wait_until(lambda: stored("ct") == 36, 30)


@pytest.fixture
def health(follow, log):
    """The health URL of a follower that has stored the log's first 10 entries."""
    port, log.size = free_port(), 10
    follow("--log", log.url, "--from", 0, "--metrics", port, "--retry-for", 0)
    wait_until(lambda: stored("ct") == 10)
    return f"http://127.0.0.1:{port}/health"


def test_rows_that_leave_the_table_are_fetched_again(health, log):
    (commit := Path(f"ct/_delta_log/{1:020}.json")).write_text("{")
    log.size = 20
    wait_until(lambda: status_of(health) == 503)
    commit.unlink()
    wait_until(lambda: stored("ct") == 20 and status_of(health) == 200)


def test_a_failed_state_write_is_retried_while_the_log_is_idle(follow, log):
    port, log.size = free_port(), 10
    health, state = f"http://127.0.0.1:{port}/health", Path("live.json")
    follow("--log", log.url, "--from", 0, "--metrics", port, "--state-file", state)
    wait_until(lambda: state.exists() and log.url in state.read_text())
    state.unlink()
    state.mkdir()
    log.size = 20
    wait_until(lambda: status_of(health) == 503)
    state.rmdir()
    wait_until(lambda: status_of(health) == 200)
    assert json.loads(state.read_text())["logs"][log.url]["current_index"] == 20


FULL_SINK = (
    (ROOT / "tests/framework/table/memory_table.py").read_text()
    + """
class Full(MemoryTable):
    is_full = True
    def commit(self, receipts):
        if self.is_full:
            raise ctingest.Error("the disk is full", remedy="free some")
        open("written", "w").close()
        return super().commit(receipts)
    def optimize(self, progress, check_cancelled, retention, incremental):
        self.is_full = self.is_full and retention is None
@ctingest.hookimpl
def ctingest_sink(url, schema):
    TABLES[url] = TABLES[url] or Full("x", schema)
    return TABLES[url] if url == "x:" else None
"""
)


def test_it_vacuums_while_it_cannot_commit(spawn, log, install):
    install("full", FULL_SINK)
    follower = spawn("follow", "--log", log.url, "--from", 0, "--commit-every", 0, "--sink", "x:")
    wait_until(Path("written").exists)
    assert "the disk is full" in stop(follower).err


def test_it_fills_more_holes_than_it_looks_at_in_one_step(follow, serve, fill):
    log = serve(6000)
    fill(log, "ct", (0, 6000))
    delta("ct").delete("cert_index % 2 = 1")
    follower = follow("--log", log.url, "--from", 0)
    wait_until(lambda: stored("ct") == 6000)
    assert stop(follower).json["written"] == 3000


def test_a_log_that_serves_no_entries_is_unhealthy(health, log):
    wait_until(lambda: status_of(health) == 200)
    log.fault, log.size = (lambda r, _: Reply(status=503) if r.kind == "entries" else None), 21
    wait_until(lambda: status_of(health) == 503)


def test_it_takes_up_a_log_that_joins_the_list_and_stops_one_that_lies(follow, serve, listed):
    one, other = serve(10), serve(20, tiled=True)
    follower = follow(*listed(one), "--logs", "all", "--from", 0, "--list-every", 0.2)
    wait_until(lambda: stored("ct") == 10)
    listed(one, other)
    wait_until(lambda: stored("ct") == 30)
    for log in (one, other):
        log.private_key = ec.generate_private_key(ec.SECP256R1())
    result = Result.of(follower)
    assert result.code == 1
    assert "signature" in result.json["error"]


def test_its_files_do_not_grow_with_its_commits(follow, serve):
    def committed():
        states = [json.loads(path.read_text()) for path in Path("ct").glob("*/follower/[!.]*")]
        return states and states[0]["logs"][log.url]["current_index"]

    log = serve(48)
    log.size = 1
    follower = follow("--log", log.url, "--from", 0, "--retention", 0, "--poll", 0.01)
    for size in range(1, 49):
        log.size = size
        wait_until(lambda: committed() == log.size)
    assert stop(follower).json["commits"] == 48
    assert len(delta("ct").file_uris()) < 30
    assert len(list(Path("ct").rglob("ct1-*"))) < 40
    assert_equals_log("ct", log)


def test_what_it_cannot_start_with_is_one_line(cli, log):
    assert "no log to follow" in cli("follow", code=2).line
    with socket.create_server(("127.0.0.1", 0)) as taken:
        line = cli("follow", "--log", log.url, "--metrics", taken.getsockname()[1], code=1).line
    assert "Address already in use" in line
    assert "--metrics" in cli("follow", "--metrics", "http", code=2).line
    assert "--state-file" in cli("follow", "--log", log.url, "--state-file", "/proc/x", code=1).line
    assert not log.requests
    assert not list(Path().iterdir())


def test_a_follower_a_backfill_and_merges_share_one_table(cli, follow, spawn, serve, place):
    logs = [serve(2500, page_size=50), serve(2500, tiled=True)]
    table, staging = f"{place}/ct", f"{place}/stg"
    named = [word for log in logs for word in ("--log", log.url)]
    for log in logs:
        log.size = 1500

    def grow():
        while logs[0].size < 2500:
            time.sleep(0.1)
            for log in logs:
                log.size += 10

    follower = follow(*named, "--last", 100, "--commit-every", 0.2, table=table)
    wait_until(lambda: stored(table) > 0)
    (grower := threading.Thread(target=grow)).start()
    pair = ("--table", table, "--staging-path", staging)
    backfill = spawn("run", *named, "--from", 0, *pair, "--rate", 8)
    strategies = ["auto", "merge-into"]
    while backfill.poll() is None or grower.is_alive():
        cli("merge", *pair, "--strategy", strategies[0])
        cli("optimize", "--table", table)
        strategies.reverse()
        time.sleep(0.5)
    assert Result.of(backfill).code == 0
    cli("merge", *pair)
    wait_until(lambda: stored(table) >= 5000)
    assert "storage" not in stop(follower).err
    for log in logs:
        assert_equals_log(table, log)
