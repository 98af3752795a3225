"""Naming logs, and URLs that are none."""

from contextlib import closing
from pathlib import Path

import pytest

from ctingest_ct_source.model.log import log_url
from ctingest_demo.server import Reply, Server
from tests.support.tables import assert_equals_log, indexes


@pytest.mark.parametrize(
    "typed",
    [
        "ct.example.org/Logs/2026h1",
        " https://ct.example.org/Logs/2026h1// ",
        "HTTPS://CT.Example.ORG:443/Logs/2026h1",
        "ct.example.org/Logs/2026h1/ct/v1",
        "https://ct.example.org/Logs/2026h1/ct/v1/",
        "https://ct.example.org/Logs/2026h1/ct/v1/get-entries?start=1&end=2",
        "https://ct.example.org/Logs/2026h1/checkpoint",
    ],
)
def test_spellings_of_one_url(typed):
    assert log_url(typed) == "https://ct.example.org/Logs/2026h1"


@pytest.mark.parametrize("host", ["localhost:8080", "127.0.0.2", "[::1]:1"])
def test_loopback_is_http_by_default(host):
    assert log_url(host) == f"http://{host}"


def test_all_spellings_are_one_log_in_the_table(cli, log):
    url = log.url.replace("127.0.0.1", "localhost")
    spellings = [url[7:], url + "/", url.replace("localhost", "LOCALHOST"), url + "/ct/v1"]
    for number, typed in enumerate(spellings, 1):
        flags = ("--log", typed, "--log", url, "--from", 0, "--to", 10 * number)
        assert cli("run", *flags, "--json").json["planned"] == 10
    assert indexes("ct-table", url) == indexes("ct-table") == list(range(40))


@pytest.mark.parametrize(
    "typed",
    ["ftp://127.0.0.1/x", "not a url", "http://", "localhost:port", "http://me:pw@localhost"],
)
def test_text_that_is_no_url_is_a_usage_error(cli, typed):
    line = cli("run", "--log", typed, "--from", 0, code=2).line
    assert "is not a log's URL" in line
    assert ":pw@" not in line


@pytest.mark.parametrize(
    "reply",
    [Reply(status=404), Reply(b"<html>hello</html>"), Reply(b'{"tree_size": -1}'), Reply(b"{}")],
)
def test_a_url_that_is_no_log_is_one_line(cli, reply):
    with closing(Server(lambda path, headers: reply)) as server:
        line = cli("run", "--log", server.origin, "--from", 0, code=1).line
    assert f"{server.origin} is not a CT log" in line
    assert not list(Path().iterdir())


@pytest.mark.parametrize("command", ["run", "gaps"])
@pytest.mark.parametrize("cause", ["Connection refused", "HTTP 503"])
def test_a_log_that_stays_down_is_one_line(cli, log, command, cause):
    log.fault = lambda request, reply: Reply(status=503)
    if cause == "Connection refused":
        log.server.close()
    line = cli(command, "--log", log.url, "--from", 0, "--retry-for", 0.2, code=1).line
    assert f"{log.url} is down" in line
    assert cause in line
    assert not list(Path().iterdir())


def test_a_log_that_is_down_costs_the_others_nothing_and_is_named(cli, serve, fill):
    up, down = serve(20), serve(20)
    for log in (up, down):
        fill(log, "ct", (0, 5), (15, 20))
    down.server.close()
    result = cli("run", "--table", "ct", "--retry-for", 0.2, "--json", code=1)
    assert [(m["source_url"], m["start"], m["stop"]) for m in result.json["missing"]] == [
        (down.url, 5, 15)
    ]
    assert_equals_log("ct", up)
