"""The memory that replies share. Its limits are scaled down, to keep the replies small."""

import gzip
import tracemalloc
from contextlib import aclosing, closing, suppress

import pytest
import trio

from ctingest_ct_source.model.entries import Malformed
from ctingest_ct_source.net import memory
from ctingest_ct_source.net.client import LogClient
from ctingest_ct_source.net.concurrency import ConcurrencyLimiter
from ctingest_ct_source.net.http import FetchError, Http, Timeout
from ctingest_ct_source.net.memory import LogMemory
from ctingest_ct_source.net.permits import Host
from ctingest_ct_source.net.rate_limiter import AdaptiveRateLimiter
from ctingest_demo.server import Reply, Server
from tests.support.tables import assert_equals_log

MIB = 1 << 20
REPLIES = {
    "/ordinary": Reply(bytes(MIB // 2)),
    "/large": Reply(bytes(4 * MIB)),
    "/zipped": Reply(gzip.compress(bytes(4 * MIB))),
    "/bomb": Reply(gzip.compress(bytes(11 * MIB))),
    "/endless": Reply(bytes(MIB), is_endless=True),
    "/stalled": Reply(bytes(5 * MIB), cut_at=4 * MIB, stall=100),
}


@pytest.fixture
def run(monkeypatch):
    """Run `scenario(http, get)`. Each call of `get` is for another log, unless it names one."""
    for name, size in (("_SHARED_BYTES", MIB), ("_ORDINARY_REPLY", MIB), ("_MAX_BYTES", 32 * MIB)):
        monkeypatch.setattr(memory, name, size)

    async def main(scenario):
        async with aclosing(Http(None, 5 * MIB)) as http:

            async def get(path, seconds=1000, log=None):
                log = log or LogMemory(http.budget)
                return await http.get(server.origin + path, seconds, log=log)

            with trio.fail_after(30):
                await scenario(http, get)
            assert (http.budget.reply_bytes, http.budget.overdraft) == (0, None)

    with closing(Server(lambda path, _: REPLIES[path])) as server:
        yield lambda scenario: trio.run(main, scenario)


async def until(condition):
    while not condition():  # noqa: ASYNC110
        await trio.sleep(0.005)


@pytest.mark.parametrize("path", ["/endless", "/bomb", "/large", "/zipped"])
def test_many_large_replies_all_end_and_are_never_held_all_at_once(run, monkeypatch, path):
    add, held, sizes = memory.ReplyBuffer.add, [], []

    async def scenario(http, get):
        async def watched(self, part):
            held.append(http.budget.reply_bytes)
            await add(self, part)
            await trio.lowlevel.checkpoint()

        async def one():
            with suppress(FetchError):
                sizes.append(len(await get(path)))

        monkeypatch.setattr(memory.ReplyBuffer, "add", watched)
        async with trio.open_nursery() as nursery:
            for _ in range(12):
                nursery.start_soon(one)

    run(scenario)
    assert 3 * MIB <= max(held) < 36 * MIB
    assert sizes == ([4 * MIB] * 12 if path in ("/large", "/zipped") else [])


def test_stalled_replies_do_not_hold_up_another_log(run):
    async def scenario(http, get):
        async with trio.open_nursery() as nursery:
            for _ in range(4):
                nursery.start_soon(get, "/stalled")
            await until(lambda: http.budget.reply_bytes > 7 * MIB)
            assert len(await get("/ordinary")) == MIB // 2
            nursery.cancel_scope.cancel()

    run(scenario)


def test_waiting_for_memory_does_not_count_towards_the_timeout(run):
    async def scenario(http, get):
        async def hold():
            with trio.move_on_after(1.5):
                await get("/stalled")

        async with trio.open_nursery() as nursery:
            nursery.start_soon(hold)
            await until(lambda: http.budget.overdraft)
            assert len(await get("/large", seconds=1)) == 4 * MIB

    run(scenario)


def test_a_large_reply_that_stalls_gives_way_to_one_that_waits(run, monkeypatch):
    monkeypatch.setattr(memory, "_STEP_SHARE", 0)

    async def scenario(http, get):
        async def stall():
            with pytest.raises(Timeout, match="held up others"):
                await get("/stalled")

        async with trio.open_nursery() as nursery:
            nursery.start_soon(stall)
            await until(lambda: http.budget.reply_bytes == 4 * MIB)
            assert len(await get("/large")) == 4 * MIB

    run(scenario)


def test_a_log_that_is_stuck_times_out_while_it_waits(run):
    async def scenario(http, get):
        log = LogMemory(http.budget)
        with pytest.raises(FetchError, match="over 5 MiB"):
            await get("/endless", log=log)
        async with trio.open_nursery() as nursery:
            nursery.start_soon(get, "/stalled")
            await until(lambda: http.budget.overdraft)
            with pytest.raises(Timeout):
                await get("/large", seconds=0.2, log=log)
            nursery.cancel_scope.cancel()

    run(scenario)


@pytest.mark.parametrize("path", ["/endless", "/bomb", "/zipped"])
def test_an_error_does_not_keep_the_reply(run, path):
    def parse(body):
        raise Malformed("is junk")

    async def scenario(http, get):
        limiter = ConcurrencyLimiter(Host(0), AdaptiveRateLimiter(0))
        client = LogClient("", lambda p, _: get(p), limiter, None, 0, strict=False)
        await get("/ordinary")
        tracemalloc.start()
        try:
            with pytest.raises(FetchError) as kept:
                await client.request(path, parse, must_exist=True)
            await trio.sleep(0.05)
            assert tracemalloc.get_traced_memory()[0] < 3 * MIB, kept
        finally:
            tracemalloc.stop()

    run(scenario)


def test_logs_are_copied_when_every_page_fills_the_limit(cli, serve, monkeypatch):
    monkeypatch.setattr(memory, "_MAX_PAGE_BYTES", 1)
    logs = serve(600, tiled=True), serve(600, page_size=100)
    cli("run", "--log", logs[0].url, "--log", logs[1].url, "--from", 0, "--table", "ct")
    for log in logs:
        assert_equals_log("ct", log)
