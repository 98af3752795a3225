"""Replicas of `follow`, and `export --follow`."""

import random
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import pytest

from ctingest import Client
from ctingest.notes import ReplicaRegistry
from ctingest_delta_sink.storage.factory import locate
from ctingest_delta_sink.table.metadata import TableMetadataStore
from ctingest_replicas import replica
from tests.support.commands import Result, free_port, get, status_of, wait_until
from tests.support.replicas import FLAKY, received_indexes
from tests.support.tables import stored


@pytest.fixture
def follow(spawn, log, install):
    install("flaky", FLAKY)
    log.size = 10
    timing = ("--poll", 0.05, "--commit-every", 0)
    return lambda *flags: spawn("follow", "--log", log.url, "--from", 0, *timing, *flags)


def has(path, count):
    wait_until(lambda: set(received_indexes(path)) == set(range(count)))


def stop(process):
    process.terminate()
    result = Result.of(process)
    assert result.code == 0, result
    return result


@pytest.mark.parametrize("trouble", ["down", "hangs"])
def test_one_in_trouble_holds_up_nothing_and_catches_up(follow, log, trouble):
    Path(f"a.{trouble}").touch()
    port = free_port()
    follower = follow("--also", "flaky:a", "--also", "flaky:b", "--metrics", port, "--retry-for", 0)

    def get(path):
        return httpx.get(f"http://127.0.0.1:{port}/{path}", trust_env=False)

    has("b", 10)
    log.size = 40
    has("b", 40)
    wait_until(lambda: list(get("health").json()["replicas"]) == ["flaky:a"])
    assert get("health").status_code == 200
    metrics = get("metrics").text
    assert 'ctingest_replica_lag_entries{replica="flaky:a"} 40' in metrics
    assert 'ctingest_replica_up{replica="flaky:a"} 0' in metrics
    assert 'ctingest_replica_up{replica="flaky:b"} 1' in metrics
    Path(f"a.{trouble}").unlink()
    has("a", 40)
    wait_until(lambda: not get("health").json()["replicas"])
    stop(follower)


def test_one_that_hangs_does_not_prevent_a_stop(follow):
    Path("a.hangs").touch()
    follower = follow("--also", "flaky:a")
    wait_until(lambda: stored("ct-table") == 10)
    assert "flaky:a still lacks 10 rows" in stop(follower).err


SLOW_SAVES = """
    import time
    from ctingest.notes import ReplicaRegistry

    def save(*args, real=ReplicaRegistry.save):
        time.sleep(1.5)
        real(*args)

    ReplicaRegistry.save = save
"""


def test_a_slow_save_does_not_put_off_the_next(follow, install):
    """`--keep` goes by the saved record, and spares rows until it is up to date."""
    install("slow", SLOW_SAVES)
    Path("a.down").touch()
    follower = follow("--also", "flaky:a")
    registry = ReplicaRegistry(TableMetadataStore(locate("ct-table")))
    wait_until(lambda: any(record.error for record in registry.records().values()))
    Path("a.down").unlink()
    wait_until(lambda: all(record.keys for record in registry.records().values()))
    stop(follower)


def test_the_last_commit_is_sent_before_the_exit(follow, log):
    follower = follow("--also", "jsonl:out", "--commit-every", 1000)
    wait_until(lambda: sum(request.kind == "head" for request in log.requests) > 20)
    stop(follower)
    assert received_indexes("out") == list(range(10))


def test_a_command_leaves_the_sending_to_a_follower_that_does_it(cli, follow, serve):
    follower = follow("--also", "jsonl:out")
    has("out", 10)
    cli("run", "--log", serve(5).url, "--from", 0, "--also", "jsonl:out")
    assert received_indexes("out") == sorted([*range(10), *range(5)])
    assert "stop it first" in cli("replicas", "--remove", "jsonl:out", code=1).line
    stop(follower)


def test_a_command_does_not_rely_on_one_that_sends_other_rows(cli, spawn, log, fill):
    fill(log, "ct-table", (0, 40))
    exporter = spawn("export", "--follow", "--sink", "jsonl:out", "--match", "www.*")
    wait_until(lambda: received_indexes("out"))
    assert "a different choice of rows" in cli("run", "--also", "jsonl:out", code=1).err
    stop(exporter)


def test_one_that_is_deleted_meanwhile_is_sent_everything_again(follow, log):
    follower = follow("--also", "jsonl:out", "--also", "delta:copy")
    wait_until(lambda: stored("ct-table") and not any(r.lag for r in Client().replicas().replicas))
    Path("out").unlink()
    Path("copy").rename("moved")
    log.size = 40
    has("out", 40)
    wait_until(lambda: stored("copy") == 40)
    stop(follower)


def test_one_that_is_idle_has_no_problem(cli, log, fill, monkeypatch):
    monkeypatch.setattr(replica, "_SHORTEST_STALL", 0.2)
    fill(log, "ct-table", (0, 40))
    client = Client(retry_for=0)
    with ThreadPoolExecutor() as threads:
        threads.submit(client.export, follow=True, sink="jsonl:out", poll=1000)
        has("out", 40)
        time.sleep(2.5)
        found = cli("replicas", "--json", code=None)
        client.interrupt()
    assert found.json["replicas"] == [{"url": "jsonl:out", "lag": 0, "error": None}]


def test_export_follows_the_table(cli, spawn, log, fill):
    fill(log, "ct-table", (0, 10))
    port = free_port()
    exporter = spawn("export", "--follow", "--sink", "jsonl:out", "--to", 30, "--metrics", port)
    has("out", 10)
    fill(log, "ct-table", (10, 40))
    has("out", 30)
    assert status_of(f"http://127.0.0.1:{port}/health") == 200
    stop(exporter)
    assert received_indexes("out") == list(range(30))
    assert cli("replicas").out == "replica jsonl:out: lag 0\n"


def test_export_ends_when_its_pipe_is_closed(spawn, log, fill):
    fill(log, "ct-table", (0, 40))
    exporter = spawn("export", "--follow", "--sink", "jsonl:-")
    exporter.stdout.close()
    assert exporter.wait(60) == 0


def test_export_refuses_to_follow_a_table_that_is_not_there(cli):
    assert "check --table" in cli("export", "--follow", "--sink", "jsonl:out", code=1).line
    assert not Path("ct-table").exists()


def test_kills_while_sending_lose_nothing(cli, spawn, serve):
    log, rng = serve(3000, page_size=50), random.Random(0)
    flags = ("--log", log.url, "--from", 0, "--also", "jsonl:out", "--columns", "names")
    for log.size in (1000, 2000, 3000):
        before = len(received_indexes("out"))
        follower = spawn("follow", *flags, "--commit-every", 0, "--rate", 40)
        wait_until(lambda before=before: len(received_indexes("out")) > before)
        time.sleep(rng.uniform(0, 0.03))
        follower.kill()
        follower.wait()
    cli("run", *flags)
    assert set(received_indexes("out")) == set(range(3000))


def test_one_that_staging_does_not_feed_is_not_reported_as_current(follow):
    port = free_port()
    follower = follow("--also", "jsonl:out", "--staging-path", "staging", "--metrics", port)
    wait_until(lambda: stored("staging") == 10)
    assert "jsonl:out" not in get(f"http://127.0.0.1:{port}/metrics").text
    assert "`merge` sends the staged rows to the replica jsonl:out" in stop(follower).err
