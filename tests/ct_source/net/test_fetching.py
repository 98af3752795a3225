"""Logs that misbehave."""

import gzip
import ipaddress
import ssl
import time
from contextlib import closing
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from email.utils import format_datetime
from itertools import count, pairwise
from pathlib import Path

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization

import ctingest
from ctingest.coverage import IndexSet
from ctingest_ct_source.net import http
from ctingest_demo import faults
from ctingest_demo.certificates import LogEntry, leaf_of, tlv
from ctingest_demo.log import PATH, page_of, tile_of
from ctingest_demo.server import Reply, Server
from tests.support.commands import asked
from tests.support.tables import assert_equals_log, indexes


def run(log, *flags):
    return ("run", "--log", log.url, "--from", log.first, "--table", "ct", "--json", *flags)


def pages(log):
    return [request.indexes for request in log.requests if request.kind == "entries"]


def losing(lost, status=500):
    def fault(request, _):
        touched = request.kind == "entries" and set(request.indexes) & set(lost)
        return Reply(status=status) if touched else None

    return fault


@pytest.mark.parametrize("page_size", [1, 7, 32])
def test_short_pages_lose_nothing(cli, serve, page_size):
    log = serve(150, first=1021, page_size=page_size)
    cli(*run(log))
    assert_equals_log("ct", log)


@pytest.mark.parametrize("cap", [32, 100])
def test_the_cap_is_learnt_and_requests_are_aligned_to_it(cli, serve, cap):
    log = serve(cap * 60, first=1_000_003, page_size=cap)
    cli(*run(log))
    assert len(pages(log)) <= 60 + 10
    assert sum(page.start % cap == 0 and len(page) == cap for page in pages(log)) >= 45


def test_a_cap_that_falls_and_rises_is_followed(cli, serve):
    log = serve(9000, page_size=64)

    def change(request, _):
        log.page_size = 64 if len(pages(log)) < 15 else 16 if len(pages(log)) < 50 else 256

    log.fault = change
    cli(*run(log))
    assert_equals_log("ct", log)
    assert len(pages(log)) < 9000 / 16 / 2


def test_a_range_that_is_too_wide_is_narrowed(cli, serve):
    log = serve(3000)
    log.fault = lambda request, _: Reply(status=400) if len(request.indexes) > 100 else None
    cli(*run(log, "--retry-for", 0))
    assert_equals_log("ct", log)
    assert len(pages(log)) < 3000 / 64 * 2


def test_more_than_was_asked_is_not_stored(cli, log):
    log.fault = lambda r, _: Reply(page_of(log.entries[r.indexes.start :])) if r.indexes else None
    cli(*run(log, "--to", 25))
    assert indexes("ct") == list(range(25))


def test_a_page_that_keeps_breaking_off_is_asked_for_in_smaller_parts(cli, serve):
    log = serve(200)
    log.fault = lambda request, reply: (
        replace(reply, cut_at=99) if len(request.indexes) > 50 else None
    )
    cli(*run(log))
    assert_equals_log("ct", log)


def test_a_trickle_meets_the_deadline_of_the_whole_request(cli, log):
    Path("ctingest.toml").write_text(f'[transport."{log.url}"]\ntimeout = 0.5')
    log.fault = lambda r, reply: replace(reply, trickle=0.05) if pages(log) == [r.indexes] else None
    assert "no whole reply within 0.5 s" in cli(*run(log, "-v")).err
    assert_equals_log("ct", log)


@pytest.mark.parametrize("mishap", faults.MISHAPS)
def test_each_mishap_is_survived_on_every_kind_of_request(cli, serve, listed, tiled, mishap):
    log, seen = serve(300, tiled=tiled, first=256 * 256), set()

    def fail_once(request, reply):
        if reply.status != 200 or request.kind in seen:
            return None
        seen.add(request.kind)
        return faults.MISHAPS[mishap](request, reply)

    log.fault = fail_once
    assert cli(*run(log, *listed(log))).json["verified"] == 300
    assert seen >= {"head", "entries", "proof"}
    assert_equals_log("ct", log)


@pytest.mark.parametrize("seed", range(2))
def test_with_a_third_of_all_requests_failing_the_table_is_complete_and_proved(
    cli, serve, listed, tiled, seed
):
    log = serve(3000, tiled=tiled, page_size=100, seed=seed)
    log.fault = faults.mixed(log, seed)
    first = cli(*run(log, *listed(log), "--to", 1234, "--verify", "strict"))
    assert first.json["verified"] + cli(*run(log)).json["verified"] == 3000
    assert_equals_log("ct", log)
    assert cli("verify", "--table", "ct", "--deep", "--json").json["verified"] == 3000


def test_a_replica_that_lacks_the_head_is_waited_for_and_not_hammered(cli, log):
    began = []

    def lag(request, _):
        if request.kind == "entries":
            began.append(time.monotonic())
            return Reply(b'{"entries": []}') if began[-1] - began[0] < 1.5 else None
        return None

    log.fault = lag
    cli(*run(log))
    assert_equals_log("ct", log)
    assert sum(moment - began[0] < 1.5 for moment in began) <= 7


@pytest.mark.parametrize("status", [403, 404])
def test_a_deleted_partial_tile_is_taken_from_the_full_one(cli, serve, status):
    log = serve(512, tiled=True)
    head = log.head(300)

    def grown(request, _):
        gone = request.path.endswith("001.p/44")
        return Reply(head) if request.kind == "head" else Reply(status=status) if gone else None

    log.fault = grown
    assert cli(*run(log, "--to", 999), "--from", 270).json["verified"] == 30
    assert indexes("ct") == list(range(270, 300))
    assert {"tile/data/001", "tile/0/001"} <= {request.path for request in log.requests}


def test_an_idle_log_is_asked_for_its_head_alone(cli, serve, tiled):
    log = serve(40, tiled=tiled)
    cli(*run(log))
    log.requests.clear()
    cli(*run(log))
    assert [request.kind for request in log.requests] == ["head"]


@pytest.mark.parametrize("form", ["seconds", "GMT", "UTC", "past", "junk", "nan"])
def test_retry_after_is_read_in_every_form(form):
    date = format_datetime(
        datetime.now(UTC) + timedelta(seconds=-90 if form == "past" else 90), True
    )
    header, expected = {
        "seconds": ("90", pytest.approx(90)),
        "GMT": (date, pytest.approx(90, abs=10)),
        "UTC": (date.replace("GMT", "UTC"), pytest.approx(90, abs=10)),
        "past": (date, 0),
        "junk": ("soon", None),
        "nan": ("nan", 0),
    }[form]
    assert http.retry_after(header) == expected


def test_a_429_pauses_the_log_for_as_long_as_it_asks(cli, log):
    times = []

    def refuse_once(request, _):
        times.append(time.monotonic())
        return Reply(status=429, headers={"Retry-After": "1"}) if len(times) == 2 else None

    log.fault = refuse_once
    cli(*run(log))
    assert times[2] - times[1] >= 1


def test_a_log_that_refuses_for_good_is_given_up(cli, log):
    log.fault = lambda request, _: Reply(status=429) if request.kind == "entries" else None
    assert "keeps refusing" in cli(*run(log, "--retry-for", 0.2), code=1).json["error"]


def test_rate_spaces_all_requests(cli, serve):
    log, times = serve(100, page_size=10), []
    log.fault = lambda *_: times.append(time.monotonic())
    cli(*run(log, "--rate", 20))
    assert times[-1] - times[1] >= (len(times) - 3) / 20


def test_the_user_agent_has_the_contact_and_its_lack_is_mentioned_once(cli, serve):
    one, other = serve(10), serve(10)
    assert cli(*run(one, "--log", other.url, "--to", 3)).err.count("--contact") == 1
    assert "--contact" in cli(*run(one, "--to", 6, "--contact", "me@example.com")).err
    assert "--contact" not in cli(*run(one, "--contact", "ct@team.example")).err
    assert (
        one.requests[-1].headers["User-Agent"]
        == f"ctingest/{ctingest.__version__} (ct@team.example)"
    )
    assert "--contact" in cli(*run(one, "--contact", "a\r\nX-Evil: 1"), code=2).line


def test_a_redirect_is_followed_and_the_log_keeps_its_url(cli, log):
    def move(path, _):
        return Reply(status=301, headers={"Location": log.url + path})

    with closing(Server(move)) as old:
        cli("run", "--log", old.origin, "--from", 0, "--table", "ct")
    assert indexes("ct", old.origin) == list(range(40))


def test_a_loop_of_redirects_is_refused(cli, log):
    log.fault = lambda request, _: Reply(status=302, headers={"Location": log.url + "/again"})
    assert "redirects more than 5 times" in cli(*run(log), code=1).line


@pytest.fixture
def tls(log):
    """A server's context, with a certificate for loopback that is also in `ca.pem`."""
    name, now, key = x509.Name.from_rfc4514_string("CN=test"), datetime.now(UTC), log.private_key
    builder = x509.CertificateBuilder(
        name, name, key.public_key(), 1, now - timedelta(1), now + timedelta(1)
    )
    address = x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))])
    pem = serialization.Encoding.PEM
    Path("ca.pem").write_bytes(
        builder.add_extension(address, False).sign(key, hashes.SHA256()).public_bytes(pem)
    )
    Path("key.pem").write_bytes(
        key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    )
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain("ca.pem", "key.pem")
    return context


def test_a_private_ca_is_trusted_through_the_usual_variable(cli, log, tls, monkeypatch):
    with closing(Server(log.answer, tls)) as secure:
        command = ("run", "--log", secure.origin + PATH, "--from", 0, "--retry-for", 0)
        assert "CERTIFICATE_VERIFY_FAILED" in cli(*command, code=1).line
        monkeypatch.setenv("SSL_CERT_FILE", "ca.pem")
        cli(*command)
    assert indexes("ct-table") == list(range(40))


def test_a_redirect_from_https_to_http_is_not_followed(cli, log, tls, monkeypatch):
    monkeypatch.setenv("SSL_CERT_FILE", "ca.pem")
    with closing(
        Server(lambda path, _: Reply(status=302, headers={"Location": log.url + path}), tls)
    ) as old:
        assert "insecure" in cli("run", "--log", old.origin, "--from", 0, code=1).line
    assert not log.requests


def test_a_proxy_is_used_through_the_usual_variable(cli, log, monkeypatch):
    monkeypatch.setenv("HTTP_PROXY", log.server.origin)
    cli("run", "--log", "http://127.0.0.1:9" + PATH, "--from", 0)
    assert {request.headers["Host"] for request in log.requests} == {"127.0.0.1:9"}


def test_a_log_has_its_own_transport_settings(cli, serve):
    plain, special = serve(100), serve(100)
    settings = "keep-alive = false\npage_size = 20\nconnections = 1"
    Path("ctingest.toml").write_text(f'[transport."{special.server.origin}"]\n{settings}')
    cli(*run(plain, "--log", special.url))
    assert {request.headers["Connection"] for request in special.requests} == {"close"}
    assert {request.headers["Connection"] for request in plain.requests} == {"keep-alive"}
    assert all(
        a.stop == b.start == a.start + 20 for a, b in pairwise(sorted(pages(special), key=min))
    )


@pytest.mark.parametrize(
    "text",
    ["transport = 1", "[transport]\na = 1", "[transport.a]\nrate = 0", "[transport.a]\nspeed = 1"],
)
def test_bad_transport_settings_are_one_line(cli, text):
    Path("ctingest.toml").write_text(text)
    assert "transport" in cli("gaps", code=2).line


@pytest.mark.parametrize(
    ("body", "says"),
    [
        (lambda: bytes(33 << 20), "over 32 MiB"),
        (lambda: gzip.compress(bytes(65 << 20), 1), "over 64 MiB"),
    ],
    ids=["raw", "inflated"],
)
def test_a_reply_past_the_limits_is_refused(cli, serve, body, says):
    log, reply = serve(10, tiled=True), Reply(body())
    log.fault = lambda request, _: reply if request.kind == "entries" else None
    result = cli(*run(log, "--retry-for", 0), code=1).json
    assert says in result["missing"][0]["reason"]
    assert "raise --max-reply" in result["error"]
    assert "again" not in result["error"]


def test_a_tile_past_the_limits_is_stored_once_they_are_raised(cli, serve, monkeypatch):
    entries = [LogEntry(leaf_of(n, tlv(4, bytes(13 << 20))), None, ()) for n in range(5)]
    log, tile = serve(entries, tiled=True), Reply(tile_of(entries))
    log.fault = lambda request, _: tile if request.kind == "entries" else None
    monkeypatch.setenv("CTINGEST_MAX_REPLY", "66")
    assert cli(*run(log)).json["verified"] == 5
    assert_equals_log("ct", log)


def test_a_log_that_claims_a_huge_tree_and_serves_nothing_is_given_up(cli, serve, monkeypatch):
    # A log is given up after some tasks fail, and each tile of those is tried a few times.
    monkeypatch.setattr("ctingest._ingest.runner._LARGEST_TASK", 1024)
    log = serve(serve(1).entries, first=2**62 - 1, tiled=True)
    log.fault = lambda request, _: Reply(status=404) if request.kind == "entries" else None
    result = cli("run", "--log", log.url, "--from", 0, "--retry-for", 0, "--json", code=1)
    assert sum(stop - start for start, stop in result.spans("missing")) == 2**62


def test_a_span_that_fails_for_good_is_named_and_is_all_that_the_next_run_asks_for(
    cli, serve, tiled
):
    log, lost = (
        serve(1000, tiled=tiled, page_size=100),
        range(256, 512) if tiled else range(333, 340),
    )
    log.fault = losing(lost)
    result = cli(*run(log, "--retry-for", 0.1), code=1)
    assert result.spans("missing") == [(lost.start, lost.stop)]
    assert "HTTP 500" in result.json["missing"][0]["reason"]
    assert indexes("ct") == [index for index in range(1000) if index not in lost]
    log.fault = losing([])
    log.requests.clear()
    cli(*run(log))
    assert asked(log) == list(lost)
    assert_equals_log("ct", log)


def test_a_log_that_goes_down_midway_is_given_up_however_long_it_is(cli, serve):
    log, requests = serve(50, page_size=10), count()
    head = log.head(50).replace(b'"tree_size": 50', b'"tree_size": %d' % 2**40)

    def fault(request, _):
        if next(requests) == 0:
            return Reply(head)
        return None if request.indexes and request.indexes.start < 50 else Reply(status=502)

    log.fault = fault
    result = cli(*run(log, "--retry-for", 0.3, "--verify", "off"), code=1)
    assert list(IndexSet.spanning(*zip(*result.spans("missing"), strict=True)).spans()) == [
        (50, 2**40)
    ]
    assert "the log is down" in result.json["missing"][-1]["reason"]
    assert indexes("ct") == list(range(50))


def test_a_retry_after_date_counts_from_the_replys_own():
    date = "Sun, 06 Nov 1994 08:49:37 GMT"
    assert http.retry_after("Sun, 06 Nov 1994 08:49:40 GMT", date) == 3
    assert http.retry_after("Sun Nov  6 08:49:40 1994", date) == 3
    assert http.retry_after("Sun, 06 Nov 1994 09:49:40 CET", date) is None


@pytest.mark.parametrize(("contact", "warns"), [("the CT team", True), ("https://a.test", False)])
def test_a_contact_needs_an_address_or_a_url(cli, log, contact, warns):
    assert ("--contact" in cli(*run(log, "--contact", contact)).err) == warns


def test_transport_settings_may_be_strings(cli, log):
    Path("ctingest.toml").write_text(
        f'[transport."{log.url}"]\npage-size = "8"\nkeep-alive = "False"'
    )
    cli(*run(log))
    assert max(len(request.indexes) for request in log.requests) == 8


def test_a_log_that_throttles_its_head_is_not_called_down(cli, log):
    log.fault = lambda *_: Reply(status=429)
    assert "keeps refusing" in cli(*run(log, "--retry-for", 0), code=1).line
