"""HTTP 403, and issuers that cannot be fetched."""

import hashlib
import threading
import time
from collections import deque

import pytest

from ctingest_demo.server import Reply
from tests.support.tables import assert_equals_log, indexes, rows


class Firewall:
    """Answers 403 for a second after 20 requests in a second."""

    def __init__(self):
        self.refused, self._until = 0, 0
        self._recent, self._lock = deque(maxlen=20), threading.Lock()

    def __call__(self, request, reply):
        with self._lock:
            now = time.monotonic()
            if now >= self._until and len(self._recent) == 20 and now - self._recent[0] < 1:
                self._until = now + 1
            if now < self._until:
                self.refused += 1
                return Reply(status=403)
            self._recent.append(now)
            return None


def run(log, *flags):
    return ("run", "--log", log.url, "--from", 0, "--json", *flags)


def refusing(kind, status):
    return lambda request, _: Reply(status=status) if request.kind == kind else None


def test_a_firewall_slows_the_run_and_loses_nothing(cli, serve, tiled):
    log = serve(5000, tiled=tiled, page_size=100)
    log.fault = firewall = Firewall()
    result = cli(*run(log)).json
    assert (result["verified"], result["incomplete"]) == (5000, 0)
    assert 0 < firewall.refused < len(log.requests) * 0.5
    assert all("subject" in issuer for row in rows("ct-table") for issuer in row["chain"])


@pytest.mark.parametrize("is_alone", [False, True])
def test_a_tile_that_is_always_forbidden_is_only_missing(cli, serve, is_alone):
    log = serve(1500, tiled=True)
    log.fault = lambda r, _: Reply(status=403) if r.path == "tile/data/001" else None
    for _ in range(1 + is_alone):
        result = cli(*run(log, "--retry-for", 1), code=1)
    assert result.spans("missing") == [(256, 512)]
    assert "403" in result.json["missing"][0]["reason"]
    assert len(indexes("ct-table")) == 1500 - 256


def test_an_issuer_is_retried_like_an_entry(cli, serve):
    log, until = serve(10, tiled=True), time.monotonic() + 3
    log.fault = lambda *call: refusing("issuer", 404)(*call) if time.monotonic() < until else None
    assert cli(*run(log)).json["incomplete"] == 0


@pytest.fixture
def without_issuers(cli, serve):
    log = serve(300, tiled=True)
    cli(*run(log, "--to", 100))
    log.fault = refusing("issuer", 404)
    result = cli(*run(log, "--retry-for", 0), code=1)
    assert result.json["incomplete"] == 200
    assert "run the same command again to complete them" in result.err
    return log


def test_verify_counts_incomplete_rows(cli, without_issuers):
    result = cli("verify", "--json")
    assert (result.json["verified"], result.json["incomplete"]) == (300, 200)
    assert "--deep --repair" in result.err


def test_a_deep_repair_completes_them(cli, without_issuers):
    without_issuers.fault = lambda *_: None
    result = cli("verify", "--deep", "--repair", "--json")
    assert (result.json["verified"], result.json["incomplete"]) == (300, 0)
    assert result.spans("repaired") == [(100, 300)]
    cli(*run(without_issuers, "--table", "whole"))
    assert rows("ct-table") == rows("whole")


def test_a_repair_that_cannot_complete_them_fails(cli, without_issuers):
    result = cli("verify", "--deep", "--repair", "--retry-for", 0, "--json", code=1)
    assert (result.json["incomplete"], result.json["repaired"]) == (200, [])
    assert_equals_log("ct-table", without_issuers)


def test_a_repair_makes_no_row_less_complete(cli, serve):
    log = serve(300, tiled=True)
    lost = hashlib.sha256(log.entries[0].chain[0]).hexdigest()
    log.fault = lambda request, _: Reply(status=404) if request.path.endswith(lost) else None
    assert cli(*run(log, "--chain-der", "--retry-for", 0), code=1).json["incomplete"]
    before, repair = rows("ct-table"), ("verify", "--deep", "--repair", "--retry-for", 0)
    log.fault = refusing("issuer", 404)
    cli(*repair, code=1)
    assert rows("ct-table") == before
    log.fault = lambda *_: None
    cli(*repair)
    assert all("as_der" in issuer for row in rows("ct-table") for issuer in row["chain"])


def test_a_firewall_at_the_start_is_waited_out(cli, log):
    until = time.monotonic() + 3
    log.fault = lambda *_: Reply(status=403) if time.monotonic() < until else None
    assert cli(*run(log)).json["written"] == 40
