import signal
from itertools import islice

import pytest

from ctingest._ingest import runner
from ctingest._ingest.task import cut
from ctingest.coverage import IndexSet
from ctingest_ct_source.source.page_buffer import PageBuffer
from ctingest_ct_source.source.session import Session
from tests.support.commands import Result, asked, wait_until
from tests.support.tables import assert_equals_log, indexes, stored


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_an_interrupted_run_keeps_its_work_and_the_same_command_finishes_it(
    cli, spawn, stuck, stop
):
    command = ("run", "--log", stuck.url, "--from", 0, "--table", "ct", "--json")
    run = spawn(*command)
    wait_until(lambda: stored("ct") == 256)
    run.send_signal(stop)
    result = Result.of(run)
    if stop != signal.SIGKILL:
        assert (result.code, result.json["written"]) == (1, 256)
        assert result.spans("missing") == [(256, 1000)]
        assert "interrupted" in result.err.splitlines()[-1]
    stuck.release()
    stuck.requests.clear()
    assert cli(*command).json["planned"] == 744
    assert asked(stuck)[0] == 256
    assert_equals_log("ct", stuck)


def test_a_cancelled_fetch_still_writes_its_buffered_pages(cli, stuck, monkeypatch):
    # With no write by age, only the interrupt can make these rows reach the table.
    monkeypatch.setattr(Session, "flush_interval", lambda self: 1000)
    monkeypatch.setattr(runner, "flush_interval", lambda elapsed: 1000)
    receive = PageBuffer.add

    async def interrupt_after_two_pages(self, page):
        await receive(self, page)
        if page.stop == 256:
            signal.raise_signal(signal.SIGINT)

    monkeypatch.setattr(PageBuffer, "add", interrupt_after_two_pages)
    assert "interrupted" in cli("run", "--log", stuck.url, "--from", 0, "--table", "ct", code=1).err
    assert indexes("ct") == list(range(256))


def test_a_log_that_hangs_holds_up_no_other(spawn, serve, stuck):
    others = [serve(300, seed=seed, tiled=bool(seed % 2)) for seed in range(10)]
    flags = [word for log in (stuck, *others) for word in ("--log", log.url)]
    run = spawn("run", *flags, "--from", 0, "--table", "ct")
    wait_until(lambda: stored("ct") == 256 + 3000)
    stuck.release()
    assert Result.of(run).code == 0
    assert_equals_log("ct", stuck)
    assert_equals_log("ct", others[-1])


def test_long_gaps_are_cut_at_multiples_and_short_ones_share_a_task():
    gaps = IndexSet.spanning([1, 4, 7, 40], [2, 6, 25, 2**62])
    tasks = [[(s.start, s.stop) for s in task] for task in islice(cut("log", gaps, 8), 5)]
    assert tasks == [[(1, 2), (4, 6), (7, 8)], [(8, 16)], [(16, 24)], [(24, 25)], [(40, 48)]]
