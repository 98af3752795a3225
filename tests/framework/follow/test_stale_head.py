import time

import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.support.commands import free_port, get, status_of, wait_until
from tests.support.tables import stored

MONTH = 30 * 86_400


@pytest.fixture
def follow(spawn, listed):
    def start(log, **listing):
        port, flags = free_port(), ("--from", 0, "--poll", 0.05, "--commit-every", 0)
        spawn("follow", "--log", log.url, *listed(log, **listing), *flags, "--metrics", port)
        wait_until(lambda: stored("ct-table") == log.size)
        return f"http://127.0.0.1:{port}"

    return start


def metrics(server):
    families = text_string_to_metric_families(get(f"{server}/metrics").text)
    return {sample.name: sample.value for family in families for sample in family.samples}


def test_a_head_older_than_the_merge_delay_is_unhealthy(follow, serve, tiled):
    log = serve(10, tiled=tiled)
    log.head_age = MONTH
    server = follow(log)
    assert status_of(f"{server}/health") == 503
    found = metrics(server)
    assert found["ctingest_head_signed_timestamp_seconds"] == pytest.approx(
        time.time() - MONTH, abs=300
    )
    assert (found["ctingest_head_stale"], found["ctingest_merge_delay_seconds"]) == (1, 60)
    log.head_age = 0
    wait_until(lambda: status_of(f"{server}/health") == 200)


def test_a_read_only_log_may_have_an_old_head(follow, log):
    log.head_age = MONTH
    server = follow(log, state={"readonly": {}})
    assert status_of(f"{server}/health") == 200
    assert metrics(server)["ctingest_head_stale"] == 0
