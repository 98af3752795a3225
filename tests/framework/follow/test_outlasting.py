"""A follower that has started does not end as if its flags were wrong."""

import sqlite3
from contextlib import closing

from tests.support.commands import Result, free_port, status_of, wait_until
from tests.support.replicas import received


def test_it_waits_while_its_ledger_is_another_programs(spawn, log, tmp_path):
    log.size, port = 10, free_port()
    flags = ("--poll", 0.05, "--commit-every", 0.05, "--metrics", port, "--ledger", "ledger")
    follower = spawn("follow", "--log", log.url, "--from", 0, "--sink", "jsonl:out", *flags)
    wait_until(lambda: (tmp_path / "out").exists())
    with closing(sqlite3.connect("ledger", timeout=60)) as db:
        (ours,) = db.execute("PRAGMA application_id").fetchone()
        db.execute("PRAGMA application_id = 1")
        log.size, health = 40, f"http://127.0.0.1:{port}/health"
        wait_until(lambda: status_of(health) != 200)
        assert status_of(health) == 503
        db.execute(f"PRAGMA application_id = {ours}")
    wait_until(lambda: status_of(health) != 503)
    wait_until(
        lambda: (
            follower.poll() is not None or b'"cert_index":39,' in (tmp_path / "out").read_bytes()
        )
    )
    follower.terminate()
    assert Result.of(follower).code == 0
    assert {row["cert_index"] for row in received("out")} == set(range(40))
