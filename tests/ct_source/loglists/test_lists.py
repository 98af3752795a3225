"""Choosing logs and ranges."""

import json
import os
from contextlib import closing
from datetime import UTC, datetime
from pathlib import Path

import httpx
import pytest

from ctingest_ct_source.model.entries import read_entry
from ctingest_ct_source.net.http import Http
from ctingest_demo.certificates import MIDNIGHT
from ctingest_demo.log import PATH
from ctingest_demo.server import Reply, Server
from tests.support.tables import indexes, rows

CHROME = "https://www.gstatic.com/ct/log_list/v3/log_list"


@pytest.fixture
def internet(monkeypatch, log):
    """Stands in for every host. `log` answers for ct.example, and `pages` for the rest."""

    def answer(request):
        internet.asked.append(str(request.url))
        if request.url.host == "ct.example":
            reply = log.answer(request.url.raw_path.decode(), {})
        else:
            body = internet.pages.get(str(request.url))
            reply = Reply(body) if body else Reply(status=503)
        return httpx.Response(reply.status, stream=httpx.ByteStream(reply.body))

    internet = httpx.MockTransport(answer)
    internet.asked, internet.pages = [], {}
    monkeypatch.setattr(Http, "transport", internet)
    return internet


def age_the_cache():
    for path in Path(os.environ["XDG_CACHE_HOME"]).rglob("*.json"):
        os.utime(path, (0, 0))


@pytest.mark.parametrize(
    ("name", "total", "active"),
    [
        ("google_log_list", 56, 52),
        ("google_all_logs_list", 117, 45),
        ("apple_current_log_list", 166, 57),
    ],
)
def test_the_real_lists_load(cli, real, name, total, active):
    flags = ("logs", "--log-list", real / f"loglists/{name}.json", "--json")
    assert len(cli(*flags, "--all").json["logs"]) == total
    logs = cli(*flags).json["logs"]
    assert len(logs) == active
    assert {log["protocol"] for log in logs} == {"static", "rfc6962"}
    assert {log["operator"] for log in cli(*flags, "--logs", "ARGON").json["logs"]} == {"Google"}


def test_chromes_list_is_the_default_and_is_held_to_its_signature(cli, real, internet):
    body = (real / "loglists/google_all_logs_list.json").read_bytes()
    internet.pages[CHROME + ".sig"] = (real / "loglists/google_all_logs_list.sig").read_bytes()
    internet.pages[CHROME + ".json"] = body.replace(b"Argon", b"Argin")
    assert "signature does not match" in cli("logs", code=1).line
    internet.pages[CHROME + ".json"] = body
    assert "Argon" in cli("logs").out
    internet.pages[CHROME + ".json"] = body.replace(b"Argon", b"Argin")
    age_the_cache()
    assert "Argon" in cli("logs").out


def test_apples_list_has_a_name(cli, real, internet):
    url = "https://valid.apple.com/ct/log_list/current_log_list.json"
    internet.pages[url] = (real / "loglists/apple_current_log_list.json").read_bytes()
    assert len(cli("logs", "--log-list", "Apple", "--json").json["logs"]) == 57


def test_the_default_list_is_fetched_only_when_needed_and_is_not_needed_to_go_on(
    cli, log, listed, internet
):
    remote = ("run", "--log", "ct.example" + PATH, "--from", 0)
    assert "cannot get the log list" in cli(*remote, "--to", 10).err
    assert CHROME + ".json" in internet.asked
    internet.asked.clear()
    cli(*remote, "--to", 20, *listed(log, url="https://ct.example" + PATH))
    cli(*remote)
    cli("gaps")
    cli("run", "--log", log.url, "--from", 0, "--retry-for", 0, code=1)
    assert not any("gstatic" in url for url in internet.asked)
    assert indexes("ct-table") == list(range(40))


def test_a_list_is_cached_and_the_last_good_one_is_kept(cli, log, listed):
    replies = [Reply(b"<html>")] * 3 + [Reply(Path(listed(log)[1]).read_bytes())]
    with closing(Server(lambda *_: replies.pop())) as server:
        for _ in range(2):
            assert log.url in cli("logs", "--log-list", server.origin).out
        assert len(replies) == 3
        age_the_cache()
        result = cli("logs", "--log-list", server.origin)
    assert log.url in result.out
    assert "using the cached copy" in result.err


def test_a_list_describes_logs_and_logs_selects_the_active_ones(cli, serve, listed):
    paged, tiled = serve(5), serve(5, tiled=True)
    flags = ("run", *listed(paged, tiled), "--from", 0)
    assert "--log URL" in cli(*flags, code=2).line
    assert "matches 'nope'" in cli(*flags, "--logs", "nope", code=2).line
    cli(*flags, "--logs", "STATIC log")
    assert {(r["source_url"], r["source_name"]) for r in rows("ct-table")} == {
        (tiled.url, "Loopback static log")
    }
    for text in ("all", "loopBACK", paged.url[7:]):
        assert cli("gaps", *flags[1:], "--logs", text, "--json").json["entries"] == 5
    listed(paged, state={"retired": {}})
    cli(*flags, "--logs", "all", code=2)


def test_a_submission_url_means_the_monitoring_prefix(cli, serve, listed):
    log = serve(5, tiled=True)
    flags = listed(log, submission_url="https://submit.example/2026/")
    cli("run", *flags, "--log", "submit.example/2026", "--from", 0)
    assert indexes("ct-table", log.url) == list(range(5))


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_list_reads_however_it_was_saved(cli, log, encoding):
    element = {key.upper(): value for key, value in log.listing().items()} | {"URL": f" {log.url} "}
    text = json.dumps(
        {"Operators": [{"name": "x"}, {"logs": [element], "tiled_logs": None}]}, indent=1
    )
    Path("list.json").write_bytes(text.replace("\n", "\r\n").encode(encoding))
    cli("run", "--log-list", "list.json", "--logs", "all", "--from", 0, "--verify", "strict")


@pytest.mark.parametrize(
    "text",
    [
        "",
        "[]",
        '{"operators": [1]}',
        '{"operators": [{"logs": [{}]}]}',
        '{"operators": [{"logs": [{"url": "a", "key": "?"}]}]}',
    ],
)
def test_a_damaged_list_is_one_line(cli, log, text):
    Path("list.json").write_text(text)
    assert (
        "list.json"
        in cli("run", "--log-list", "list.json", "--log", log.url, "--from", 0, code=2).line
    )


def test_since_misses_no_entry_though_timestamps_are_out_of_order(cli, serve, listed, tiled):
    log = serve(3000, tiled=tiled)
    times = [read_entry(entry.leaf, b"").timestamp for entry in log.entries]
    first = next(index for index, time in enumerate(times) if time >= MIDNIGHT)
    flags = ("gaps", "--log", log.url, *listed(log, mmd=4), "--json", "--since")
    ((start, stop),) = cli(*flags, "2026-05-01").spans("gaps")
    assert first - 400 < start <= first
    assert stop == 3000
    assert len(log.requests) < 20
    assert cli(*flags, "2026-05-01T02:00+02:00").spans("gaps") == [(start, stop)]
    days = (datetime.now(UTC) - datetime(2026, 4, 1, tzinfo=UTC)).days
    assert cli(*flags, f"{days}d").spans("gaps") == [(0, 3000)]
    assert cli(*flags, "2026-06-01").spans("gaps") == []


def test_since_has_to_be_a_time(cli):
    assert "such as 30d" in cli("run", "--since", "05/01/2026", code=2).line


def test_in_a_list_with_no_states_all_logs_are_active(cli, log, listed):
    flags = listed(log, state=None)
    assert cli("run", *flags, "--logs", "all", "--from", 0, "--json").json["written"] == 40
