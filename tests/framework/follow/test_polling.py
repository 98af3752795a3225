from ctingest._ingest.follow.tail import TailServices
from tests.support.commands import Result, wait_until
from tests.support.tables import assert_equals_log, stored


def test_a_late_poll_does_not_shift_the_later_ones():
    services = TailServices(None, 10, *[None] * 5, began=3)
    assert [services.next_poll(last) for last in (3, 13, 13.4, 21, 47)] == [13, 23, 23, 23, 53]


def test_a_hash_tile_that_has_not_changed_is_not_fetched_again(follow, serve):
    log = serve(560, tiled=True)
    log.size = 520
    follow("--log", log.url, "--from", 0)
    for log.size in (520, 530, 560):
        wait_until(lambda: stored("ct") == log.size)
    assert [request.path for request in log.requests].count("tile/1/000.p/2") == 1
    assert_equals_log("ct", log)


def test_a_tile_that_is_remembered_hides_no_other_history(follow, serve):
    log, other = (serve(560, tiled=True, seed=seed) for seed in (0, 1))
    log.size = 520
    follower = follow("--log", log.url, "--from", 0)
    wait_until(lambda: stored("ct") == 520)
    log.tree = other.tree
    log.size = 530
    assert "cannot both be true" in Result.of(follower).err
