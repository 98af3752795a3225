"""Logs that misbehave."""

from itertools import count

import pytest

from ctingest_demo.server import Reply
from tests.commands import asked
from tests.tables import assert_equals_log, indexes


def run(log, *flags):
    return ("run", "--log", log.url, "--from", log.first, "--table", "ct", "--json", *flags)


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


@pytest.mark.parametrize("status", [429, 500, 503, 404])
def test_failed_requests_of_every_kind_are_tried_again(cli, serve, tiled, status):
    log, seen = serve(300, tiled=tiled), set()

    def fail_once(request, _):
        if (request.kind, request.indexes.start) not in seen:
            seen.add((request.kind, request.indexes.start))
            return Reply(status=status)
        return None

    log.fault = fail_once
    cli(*run(log))
    assert_equals_log("ct", log)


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
    result = cli(*run(log, "--retry-for", 0.3), code=1)
    assert result.spans("missing") == [(50, 2**40)]
    assert "the log is down" in result.json["missing"][0]["reason"]
    assert indexes("ct") == list(range(50))
