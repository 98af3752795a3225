"""The rate and concurrency limiters against simulated servers, on a simulated clock."""

import random
from itertools import count, pairwise
from unittest import mock

import pytest
import trio
import trio.testing

from ctingest_ct_source.net.concurrency import ConcurrencyLimiter
from ctingest_ct_source.net.http import FetchError, FetchErrorKind
from ctingest_ct_source.net.permits import Host, Permits, RemotePermits
from ctingest_ct_source.net.rate_limiter import AdaptiveRateLimiter
from ctingest_demo.faults import RateLimit


def simulate(scenario):
    random.seed(0)
    # trio shuffles its tasks with a generator of its own, which has no public seed.
    seeded = {"_r": random.Random(0), "_ALLOW_DETERMINISTIC_SCHEDULING": True}
    with mock.patch.multiple("trio._core._run", **seeded):
        return trio.run(scenario, clock=trio.testing.MockClock(autojump_threshold=0))


async def drive(limiter, serve, requests):
    """Get some requests served, as fast as the budget lets, and say how many a second."""
    began, todo = trio.current_time(), list(range(requests))

    async def work():
        while todo:
            todo.pop()
            try:
                async with limiter.request():
                    start = trio.current_time()
                    await serve()
                    limiter.record_reply(trio.current_time() - start, 100_000)
            except FetchError:
                todo.append(0)

    async with trio.open_nursery() as nursery:
        for _ in range(40):
            nursery.start_soon(work)
    return requests / (trio.current_time() - began)


def server(admits, retry_after=None, latency=0.02):
    async def serve():
        admitted = admits()
        await trio.sleep(latency)
        if not admitted:
            raise FetchError(FetchErrorKind.THROTTLED, "HTTP 429", retry_after)

    return serve


def limiter(host=None):
    return ConcurrencyLimiter(host or Host(60), AdaptiveRateLimiter(60))


@pytest.mark.parametrize(
    ("rate", "burst", "retry_after", "requests"),
    [(50, 50, 1, 1500), (50, 5, None, 3000), (5, 5, 1, 500), (1 / 6, 1, 6, 300)],
)
def test_the_rate_settles_just_under_a_limit(rate, burst, retry_after, requests):
    async def scenario():
        limit = RateLimit(rate, burst, clock=trio.current_time)
        assert await drive(limiter(), server(limit.admits, retry_after), requests) > 0.8 * rate
        assert limit.refused < 0.05 * requests

    simulate(scenario)


def busy(serve, seconds):
    """After every 48th reply, the event loop is held up as if by decoding."""
    replies = count(1)

    async def serve_and_decode():
        await serve()
        if next(replies) % 48 == 0:
            trio.lowlevel.current_clock().jump(seconds)

    return serve_and_decode


@pytest.mark.parametrize(("burst", "least"), [(10, 0.92), (2, 0.7), (1, 0.65)])
def test_late_requests_are_made_up_for_within_the_servers_burst(burst, least):
    async def scenario():
        limit = RateLimit(50, burst, clock=trio.current_time)
        assert await drive(limiter(), busy(server(limit.admits), 0.15), 1500) > least * 50
        assert limit.refused < 0.01 * limit.served

    simulate(scenario)


def test_catching_up_never_exceeds_the_users_rate():
    async def scenario():
        limit, starts = RateLimit(20, 10, clock=trio.current_time), []

        def admits():
            starts.append(trio.current_time())
            return limit.admits()

        capped = ConcurrencyLimiter(Host(60), AdaptiveRateLimiter(60, max_rate=40))
        await drive(capped, busy(server(admits), 0.2), 400)
        assert limit.refused > 1
        assert min(later - earlier for earlier, later in pairwise(starts)) > 0.999 / 40

    simulate(scenario)


def test_requests_that_are_refused_together_pause_as_long_as_one():
    async def scenario():
        rate_limiter, began = AdaptiveRateLimiter(60), trio.current_time()
        for _ in range(4):
            rate_limiter.refused(began, None)
        await rate_limiter.acquire()
        return trio.current_time() - began

    assert 0.25 <= simulate(scenario) < 0.3


class Line:
    """To a driver that is 2 ms away."""

    def __init__(self, permits):
        self.tell, self._turns = permits.record, permits

    async def ask(self, outcomes):
        await trio.sleep(0.002)
        grant = await self._turns.grant(outcomes)
        await trio.sleep(0.002)
        return grant


@pytest.mark.parametrize(
    ("rate", "burst", "retry_after", "requests"),
    [(50, 50, 1, 1600), (50, 5, None, 3200), (5, 5, 1, 480), (1 / 6, 1, 6, 320)],
)
def test_eight_workers_find_a_limit_as_one_does(rate, burst, retry_after, requests):
    async def scenario():
        limit, began = RateLimit(rate, burst, clock=trio.current_time), trio.current_time()
        permits = Permits(Host(60), AdaptiveRateLimiter(60))
        async with trio.open_nursery() as nursery:
            for worker in (limiter() for _ in range(8)):
                worker.permits = RemotePermits(Line(permits))
                worker.share(1 / 8)
                nursery.start_soon(drive, worker, server(limit.admits, retry_after), requests // 8)
        assert requests / (trio.current_time() - began) > 0.8 * rate
        # Each has two requests on their way when the first is refused.
        assert limit.refused < 0.05 * requests + 8 * 2

    simulate(scenario)


def test_refusals_that_are_not_about_the_rate_do_not_bring_it_to_a_halt():
    assert simulate(lambda: drive(limiter(), server(lambda: random.random() > 0.05), 1000)) > 5


def test_the_rate_recovers_when_a_limit_is_lifted():
    async def scenario():
        limited, limit = limiter(), RateLimit(20, 20, clock=trio.current_time)
        await drive(limited, server(limit.admits), 300)
        await drive(limited, server(lambda: True), 1500)
        return await drive(limited, server(lambda: True), 500)

    assert simulate(scenario) > 200


def test_a_pause_has_a_floor_and_a_cap():
    async def pause(retry_after):
        rate_limiter, began = AdaptiveRateLimiter(60), trio.current_time()
        for _ in range(100):
            rate_limiter.served(began)
        rate_limiter.refused(began, retry_after)
        await rate_limiter.acquire()
        return trio.current_time() - began

    assert 0.25 <= simulate(lambda: pause(0)) < 0.3
    assert 60 <= simulate(lambda: pause(float("inf"))) < 64


def test_the_window_grows_while_the_log_keeps_up_and_shrinks_when_it_does_not():
    async def scenario():
        shared, workers, waiting = limiter(), trio.CapacityLimiter(64), []

        async def serve():
            waiting.append(workers.borrowed_tokens + workers.statistics().tasks_waiting)
            async with workers:
                await trio.sleep(0.1)

        await drive(shared, serve, 500)
        assert max(waiting) == 31
        workers.total_tokens = 1
        waiting.clear()
        await drive(shared, serve, 200)
        assert waiting[120] < 16

    simulate(scenario)


@pytest.mark.parametrize("limited", ["one log", "the host"])
def test_logs_share_their_hosts_limit_and_not_each_others(limited):
    async def scenario():
        host, limit, rates = Host(60), RateLimit(20, 20, clock=trio.current_time), {}

        async def one(number):
            admits = limit.admits if limited == "the host" or number == 0 else lambda: True
            rates[number] = await drive(limiter(host), server(admits, 1), 400)

        async with trio.open_nursery() as nursery:
            for number in range(4):
                nursery.start_soon(one, number)
        if limited == "one log":
            assert min(rates[1], rates[2], rates[3]) > 200
        else:
            assert min(rates.values()) * 4 > 0.7 * 20
            assert limit.refused < 0.05 * limit.served

    simulate(scenario)
