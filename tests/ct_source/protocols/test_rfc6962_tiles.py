"""RFC 6962 logs that serve data tiles too."""

import signal
from dataclasses import replace
from pathlib import Path

import pytest

from ctingest_ct_source.source import fetch
from ctingest_demo import faults
from ctingest_demo.log import page_of, tile_of
from ctingest_demo.server import Reply
from tests.support.commands import Result, wait_until
from tests.support.shared import made_up
from tests.support.tables import assert_equals_log, rows, stored

ENTRIES = made_up(1100)


@pytest.fixture(autouse=True)
def patient(monkeypatch):
    """On a busy machine, pages would otherwise overtake the probe."""
    monkeypatch.setattr(fetch, "_PROBE_HEAD_START", 60)


@pytest.fixture
def log(serve):
    log = serve(ENTRIES, page_size=128)
    log.tiles = range(4)
    return log


@pytest.fixture
def copy(cli, listed):
    """Copy a log, which has to give no warning and no evidence."""

    def run(log, *flags, table="ct"):
        words = ("run", "--log", log.url, *listed(log), "--contact", "ct@team.example", "--json")
        result = cli(*words, "--from", 0, "--table", table, *flags)
        assert "warning" not in result.err
        assert not list(Path(table).rglob("*evidence*"))
        assert result.json["incomplete"] == 0
        return result.json

    return run


def paged(log):
    return {i for r in log.requests if r.path == "ct/v1/get-entries" for i in r.indexes}


def tile_requests(log):
    return [request.path for request in log.requests if request.path.startswith("tile/")]


def test_tiles_give_the_rows_that_pages_give(copy, cli, log):
    assert copy(log)["verified"] == 1100
    assert paged(log) == {*range(32), *range(1024, 1100)}, "a sample, and the partial tile"
    log.requests.clear()
    Path("ctingest.toml").write_text(f'[transport."{log.url}"]\ntiles = false')
    copy(log, table="pages")
    assert not tile_requests(log)
    assert rows("ct") == rows("pages")


def with_other_precertificate(entries):
    one, other = [entry for entry in entries if entry.precertificate][:2]
    return [replace(e, precertificate=other.precertificate) if e is one else e for e in entries]


MISHAPS = {
    "absent": lambda *_: Reply(status=404),
    "forbidden": lambda *_: Reply(status=403),
    "failing": lambda *_: Reply(status=500),
    "wrong leaf": faults.flip_a_bit,
    "wrong tile": lambda *_: Reply(tile_of(ENTRIES[:256])),
    "wrong precertificate": lambda *_: Reply(tile_of(with_other_precertificate(ENTRIES[512:768]))),
    "unknown issuer": lambda *_: Reply(
        tile_of([replace(entry, chain=(b"unknown",)) for entry in ENTRIES[512:768]])
    ),
}


@pytest.mark.parametrize(
    ("mishap", "mode"),
    [*((name, "auto") for name in MISHAPS), ("wrong leaf", "strict"), ("wrong leaf", "off")],
)
def test_a_bad_tile_is_read_as_pages_with_no_accusation(copy, log, mishap, mode):
    log.fault = lambda r, reply: MISHAPS[mishap](r, reply) if r.path == "tile/data/002" else None
    assert copy(log, "--verify", mode)["verified"] == (0 if mode == "off" else 1100)
    assert_equals_log("ct", log)
    assert paged(log) >= set(range(512, 768))
    assert tile_requests(log).count("tile/data/002") == 1
    assert 100 not in paged(log), "the other tiles are still used"


def test_tiles_are_not_stored_if_the_log_serves_no_proofs(copy, log):
    log.fault = lambda request, _: Reply(status=404) if request.kind == "proof" else None
    copy(log, "--verify", "off")
    assert paged(log) == set(range(1100))


def test_tiles_are_not_used_if_their_chains_differ_from_the_pages(copy, log):
    def longer_chains(request, _):
        if request.path != "ct/v1/get-entries":
            return None
        asked = ENTRIES[request.indexes.start : request.indexes.stop]
        return Reply(page_of([replace(entry, chain=entry.chain * 2) for entry in asked]))

    log.fault = longer_chains
    copy(log)
    assert paged(log) == set(range(1100))


@pytest.mark.parametrize(
    "reply",
    [
        Reply(status=403),
        Reply(b"<html>Welcome</html>"),
        Reply(status=429, headers={"Retry-After": "900"}),
        Reply(delay=900),
    ],
    ids=["403", "html", "429", "hang"],
)
def test_an_ordinary_log_is_probed_once_and_not_held_up(copy, serve, monkeypatch, reply):
    monkeypatch.setattr(fetch, "_PROBE_HEAD_START", 0.1)
    log = serve(ENTRIES[:300])
    log.fault = lambda request, _: reply if request.path.startswith("tile/") else None
    Path("ctingest.toml").write_text(f'[transport."{log.url}"]\ntimeout = 9000')
    assert copy(log, "--retry-for", 900)["verified"] == 300
    assert tile_requests(log) == ["tile/data/000"]


def test_a_job_with_no_whole_tile_makes_no_probe(copy, log):
    copy(log, "--to", 255)
    assert not tile_requests(log)


@pytest.fixture
def long_log(serve):
    log = serve(ENTRIES[:1024] * 8)
    log.entries = [
        replace(entry, leaf=entry.leaf[:2] + (10**12 + n).to_bytes(8) + entry.leaf[10:])
        for n, entry in enumerate(log.entries)
    ]
    log.tiles = range(32)
    return log


def test_tiles_that_stop_part_way_cost_few_requests(copy, long_log):
    long_log.tiles = range(3)
    Path("ctingest.toml").write_text(f'[transport."{long_log.url}"]\nconnections = 2')
    assert copy(long_log)["verified"] == 8192
    assert 600 not in paged(long_log)
    assert len(tile_requests(long_log)) <= 12


def slow_pages(request, reply):
    is_page = request.path == "ct/v1/get-entries" and len(request.indexes) > 32
    return replace(reply, delay=0.5) if is_page else None


def test_workers_use_tiles(copy, long_log):
    long_log.fault, long_log.page_size = slow_pages, 64
    assert copy(long_log, "--workers", 2)["verified"] == 8192
    assert len(tile_requests(long_log)) > 16


def test_follow_uses_tiles(spawn, log):
    log.fault, log.page_size = slow_pages, 32
    follower = spawn("follow", "--log", log.url, "--from", 0, "--table", "ct", "--commit-every", 1)
    wait_until(lambda: stored("ct") == 1100)
    follower.send_signal(signal.SIGTERM)
    assert Result.of(follower).code == 0
    assert "tile/data/003" in tile_requests(log)
    assert_equals_log("ct", log)
