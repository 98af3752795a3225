"""A URL that serves another key, or another history, than when its head was stored."""

import base64
import json
from pathlib import Path

import pytest
from cryptography.hazmat.primitives.asymmetric import ec

from ctingest_demo.server import Reply
from tests.support.commands import contents
from tests.support.tables import assert_equals_log, stored


@pytest.fixture
def run(cli, listed):
    def call(log, *flags, code=0):
        return cli("run", "--log", log.url, "--from", 0, *listed(log), *flags, code=code)

    return call


def replace_log(log, other):
    other.url, log.server.answer = log.url, other.answer
    return other


@pytest.mark.parametrize("size", [700, 300, 100])
def test_another_history_stops_the_log(cli, run, serve, listed, tiled, size):
    run(old := serve(300, tiled=tiled))
    heads = contents("ct-table/_ctingest/heads")
    new = replace_log(old, serve(size, tiled=tiled, seed=1))
    line = run(new, code=1).line
    assert "is stopped" in line
    assert "new table" in line
    assert "--repair" not in cli("verify", *listed(new), "--repair", code=1).err
    assert_equals_log("ct-table", old)
    assert contents("ct-table/_ctingest/heads") == heads
    evidence = json.loads(next(Path("ct-table/_ctingest/evidence").iterdir()).read_text())
    assert len(evidence["heads"]) == 2
    assert evidence["earlier_keys"] == [base64.b64encode(old.public_key).decode()]
    run(new, "--table", "new")
    assert_equals_log("new", new)


@pytest.mark.parametrize("size", [700, 200])
def test_another_history_stops_a_log_that_was_read_without_a_key(cli, run, serve, tiled, size):
    cli("run", "--log", (old := serve(300, tiled=tiled)).url, "--from", 0)
    assert "is stopped" in run(replace_log(old, serve(size, tiled=tiled, seed=1)), code=1).line
    assert stored("ct-table") == 300


def test_verify_off_does_not_mix_histories(run, serve):
    run(old := serve(300))
    assert "is stopped" in run(replace_log(old, serve(700, seed=1)), "--verify", "off", code=1).line


@pytest.fixture
def rekeyed(run, serve, tiled):
    log = serve(700, tiled=tiled)
    log.size = 300
    run(log)
    log.size, log.private_key = 700, ec.generate_private_key(ec.SECP256R1())
    return log


def test_the_same_history_continues_with_one_warning(run, rekeyed):
    assert run(rekeyed).err.count("has a new key") == 1
    assert_equals_log("ct-table", rekeyed)
    assert "new key" not in run(rekeyed).err


def test_nothing_is_added_until_the_history_is_proved(run, rekeyed):
    rekeyed.fault = lambda request, _: Reply(status=404) if request.kind == "proof" else None
    assert "will not prove" in run(rekeyed, "--retry-for", 0, code=1).line
    assert stored("ct-table") == 300


def test_a_smaller_history_under_the_same_key_adds_nothing(run, serve, tiled):
    run(old := serve(300, tiled=tiled), "--to", 50)
    new = replace_log(old, serve(100, tiled=tiled, seed=1))
    new.private_key = old.private_key
    assert (
        "has shrunk from 300 to 100" in run(new, "--retry-for", 0, "--json", code=1).json["error"]
    )
    assert stored("ct-table") == 50
