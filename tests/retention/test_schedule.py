"""When a follower gives up old rows, by a clock that moves only while it sleeps."""

import sys
from pathlib import Path

import pytest
import trio
import trio.testing

import ctingest
from ctingest.jobs import Consumers, Following, open_job
from ctingest_retention.keep_consumer import KeepConsumer
from tests.support.aged import aged
from tests.support.following import polled, stop
from tests.support.replicas import FLAKY
from tests.support.tables import delta

TABLE = "ct-table"
COMMAND = """
    @ctingest.hookimpl
    def ctingest_commands():
        return [ctingest.Command("expire", "", lambda context: run(context))]
"""


@pytest.fixture
def delay_after(cli, install, monkeypatch):
    """Call `change` after a long wait, and return how much later the follower deletes rows."""
    module, clock, changed_at = install("expire", COMMAND), trio.testing.MockClock(), []

    def measure(change):
        async def sleep(seconds):
            if not changed_at and clock.current_time() + seconds > 1100:
                changed_at.append(1100)
                await trio.to_thread.run_sync(change)
            clock.jump(seconds)
            await trio.lowlevel.checkpoint()

        async def main(context):
            async def stop():
                has_deleted.set()
                await trio.sleep_forever()

            consumers, has_deleted = Consumers([(KeepConsumer(), None)]), trio.Event()
            async with (
                open_job(context) as job,
                consumers.running(job, following=Following(reload=stop)),
            ):
                await consumers.start()
                await has_deleted.wait()
            return ctingest.Report({})

        monkeypatch.setattr(trio, "sleep", sleep)
        __import__(module)
        sys.modules[module].run = lambda context: trio.run(main, context, clock=clock)
        cli("expire")
        return clock.current_time() - changed_at[0]

    return measure


def test_rows_go_within_seconds_of_a_replica_that_was_down_for_long(
    cli, spawn, serve, install, delay_after
):
    install("flaky", FLAKY)
    log = serve(aged((10, 100), (10, 1)))
    Path("out.down").touch()
    cli("run", "--log", log.url, "--from", 0, "--also", "flaky:out", "--retry-for", 0, code=1)
    assert cli("optimize", "--keep", "30d", "--json").json["deleted"] == 0
    Path("out.down").unlink()
    assert delay_after(lambda: spawn("run", "--also", "flaky:out").communicate()) <= 10


def test_a_round_that_failed_is_repeated_within_minutes(cli, serve, fill, delay_after):
    def set_append_only(value):
        delta(TABLE).alter.set_table_properties({"delta.appendOnly": value})

    log = serve(aged((10, 100), (10, 1)))
    fill(log, TABLE, (0, 5))
    cli("optimize", "--keep", "30d")
    fill(log, TABLE, (5, 20))
    set_append_only("true")
    assert delay_after(lambda: set_append_only("false")) <= 300


def test_an_entry_that_a_follower_owes_a_replica_is_not_given_up(cli, serve, fill, spawn):
    log = serve(aged((30, 8), (5, 1)))
    log.size = 5
    follower = spawn("follow", "--log", log.url, "--poll", 0.05)
    polled(log)
    stop(follower)
    log.size = 35
    fill(log, "ct-table", (0, 2), (3, 12), (13, 35))
    cli("run", "--to", 0, "--also", "jsonl:out")
    assert "[12, 13) is yet to be fetched" in cli("optimize", "--keep", "2d").err
    assert cli("gaps", "--json").spans("gaps") == [(12, 13)]
    assert cli("optimize", "--force", "--json").spans("given_up") == [(12, 30)]
