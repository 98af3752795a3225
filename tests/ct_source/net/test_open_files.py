"""Connections and the limit on open files."""

import subprocess
import sys
import threading
from contextlib import aclosing, closing
from dataclasses import replace

import pytest
import trio

from ctingest_ct_source.net import http
from ctingest_ct_source.net.memory import LogMemory
from ctingest_demo.server import Reply, Server
from tests.support.commands import Result


def limited(limit, *words):
    command = ["sh", "-c", f'ulimit {limit}; exec "$@"', "sh", sys.executable, *words]
    done = subprocess.run(command, capture_output=True, text=True)
    return Result(done.returncode, done.stdout, done.stderr)


def test_a_run_finishes_with_more_logs_than_spare_files(serve):
    entries = serve(12).entries
    logs = [serve(entries, page_size=2) for _ in range(30)]
    for log in logs:
        log.fault = lambda _, reply: replace(reply, delay=0.02)
    flags = [word for log in logs for word in ("--log", log.url)]
    result = limited("-n 80", "-m", "ctingest", "run", "--from", "0", "--json", *flags)
    assert (result.code, result.json.get("written")) == (0, 360), result.err


@pytest.mark.parametrize(("limit", "soft"), [("-Sn 64; ulimit -Hn 500", 500), ("-n 64", 64)])
def test_the_program_raises_its_soft_limit_as_far_as_allowed(limit, soft):
    program = "import ctingest._base.tuning as t, resource as r; t.tune()"
    result = limited(limit, "-c", f"{program}; print(r.getrlimit(r.RLIMIT_NOFILE)[0])")
    assert int(result.out) == soft


def test_a_log_that_hangs_leaves_connections_for_the_others(monkeypatch):
    monkeypatch.setattr(http, "connection_limit", lambda: 4)
    hung = threading.Event()

    def answer(path, _):
        if path == "/hang":
            hung.set()
        return Reply(b"ok", delay=100 if path == "/hang" else 0)

    async def scenario():
        async with aclosing(http.Http(None)) as client, trio.open_nursery() as nursery:
            stuck = LogMemory(client.budget)
            for _ in range(8):
                nursery.start_soon(client.get, server.origin + "/hang", 100, True, stuck)
            await trio.to_thread.run_sync(hung.wait)
            with trio.fail_after(20):
                assert await client.get(server.origin + "/") == b"ok"
            nursery.cancel_scope.cancel()

    with closing(Server(answer)) as server:
        trio.run(scenario)
