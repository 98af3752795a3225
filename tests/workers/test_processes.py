import json
import os
import signal
import subprocess
import time
from itertools import pairwise
from pathlib import Path

import pytest

from ctingest_demo.faults import flip_a_bit
from ctingest_demo.server import Reply
from ctingest_workers import processes
from tests.ct_source.protocols.test_archive import members, save
from tests.support.commands import Result, asked, wait_until
from tests.support.tables import assert_equals_log, indexes, stored

RUN = ("run", "--from", 0, "--table", "ct", "--json", "--workers", 2)


def children(process):
    tasks = Path(f"/proc/{process.pid}/task").glob("*/children")
    return [int(pid) for task in tasks for pid in task.read_text().split()]


def is_running(pid):
    try:
        return "(zombie)" not in Path(f"/proc/{pid}/status").read_text()
    except OSError:
        return False


def test_workers_prove_and_store_what_one_process_would(cli, big):
    paged, tiled = big(), big(tiled=True)
    save("archive.zip", members(tiled))
    tiled.requests.clear()
    result = cli(*RUN, "--log", paged.url, "--log", "archive.zip")
    assert "Working with 2 workers" in result.err
    assert result.err.count("pass --contact") == 1
    assert result.json["written"] == result.json["verified"] == 2 * 8192
    assert set(asked(paged)) == set(range(8192))
    assert (sum(r.kind == "head" for r in paged.requests), tiled.requests) == (1, [])
    assert len(list(Path("ct/_ctingest/heads").iterdir())) == 2
    for log in (paged, tiled):
        assert_equals_log("ct", log)


@pytest.mark.parametrize(
    ("asked_for", "entries", "expected"),
    [(None, 200_000, 1), (None, 10**9, 8), (4, 8000, 1), (4, 9000, 2), (4, 10**9, 4)],
)
def test_a_job_gets_the_workers_that_it_is_worth(monkeypatch, asked_for, entries, expected):
    monkeypatch.setattr(processes, "cores", lambda: 8)
    assert processes.Processes(asked_for).workers_for(entries) == expected


def test_a_small_job_starts_none(cli, log, monkeypatch):
    monkeypatch.setattr(subprocess, "Popen", None)
    assert cli(*RUN, "--log", log.url).json["written"] == 40


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGSTOP])
def test_a_killed_or_frozen_workers_spans_are_done_again_and_stored_once(spawn, half_served, how):
    run = spawn(*RUN, "--log", half_served.url, "--retry-for", 10)
    wait_until(lambda: stored("ct") == 4096)
    victim, _ = children(run)
    half_served.requests.clear()
    os.kill(victim, how)
    half_served.release()
    result = Result.of(run)
    assert (result.code, result.json["written"], result.json["missing"]) == (0, 8192, [])
    assert f"process {victim} was lost" in result.err
    assert not is_running(victim)
    assert all(index % 2048 >= 1024 for index in asked(half_served))
    assert indexes("ct") == list(range(8192))


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGKILL])
def test_workers_end_with_the_driver_and_hand_in_what_they_can(spawn, stalled, how):
    run = spawn(*RUN, "--log", stalled.url)
    wait_until(lambda: any(index % 2048 >= 1024 for index in asked(stalled)))
    wait_until(lambda: len(set(asked(stalled))) == 8192)
    workers = children(run)
    for pid in [run.pid, *workers * (how == signal.SIGTERM)]:  # as systemd stops a service
        os.kill(pid, how)
    result = Result.of(run)
    wait_until(lambda: not any(map(is_running, workers)))
    assert (len(workers), "Traceback" in result.err) == (2, False)
    if how == signal.SIGTERM:
        lacking = sum(stop - start for start, stop in result.spans("missing"))
        assert (result.code, stored("ct")) == (1, 8192 - lacking)
        assert stored("ct") > 0


def refuse_once(log, nth, seconds):
    """Returns a list that gets the time of each request."""
    times = []

    def fault(request, _):
        times.append(time.monotonic())
        refusal = Reply(status=429, headers={"Retry-After": str(seconds)})
        return refusal if len(times) == nth else None

    log.fault = fault
    return times


def test_the_rate_and_a_pause_hold_for_all_workers_together(cli, big):
    log = big(page_size=256)
    times = refuse_once(log, nth=10, seconds=2)
    cli(*RUN, "--log", log.url, "--rate", 12, "--verify", "off")
    # Only least times are asserted, which a slow machine cannot break.
    assert max(later - earlier for earlier, later in pairwise(times[9:20])) > 1
    assert times[-1] - times[1] >= (len(times) - 8) / 12 + 1
    assert stored("ct") == 8192


def test_a_new_worker_keeps_to_a_pause_that_began_before_it(spawn, big):
    log = big(page_size=512)
    times = refuse_once(log, nth=4, seconds=6)
    run = spawn(*RUN, "--log", log.url, "--rate", 5, "--verify", "off")
    wait_until(lambda: len(times) >= 4 and time.monotonic() > times[3] + 3)
    before = len(times)
    for pid in children(run):
        os.kill(pid, signal.SIGKILL)
    assert Result.of(run).json["written"] == 8192
    assert times[before] - times[3] >= 6


def test_what_a_dead_worker_saw_contradicted_is_not_stored_unproven(spawn, big):
    log, killed = big(page_size=512), []

    def lie(request, reply):
        if request.kind == "entries" and request.indexes[0] == 3072:
            # A second request shows that the first reply has been found out.
            if asked(log).count(3072) > 1 and not killed:
                wait_until(lambda: stored("ct") == 8191)
                killed.extend(children(run))
                for pid in killed:
                    os.kill(pid, signal.SIGKILL)
            return flip_a_bit(request, reply)
        return Reply(status=404) if killed and request.kind == "proof" else None

    log.fault = lie
    run = spawn(*RUN, "--log", log.url, "--retry-for", 4)
    result = Result.of(run)
    assert (len(killed), result.code, result.spans("missing")) == (2, 1, [(3072, 3073)])
    assert 3072 not in indexes("ct")


SINK = """
import os

class Writer:
    def write(self, batch):
        {write}
        return os.getpid(), len(batch)

class Sink:
    def writer(self):
        return {writer}

    def commit(self, receipts):
        with open("commits", "a") as file:
            file.writelines(f"{{os.getpid()}} {{pid}} {{rows}}\\n" for pid, rows in receipts)

@ctingest.hookimpl
def ctingest_sink(url):
    return Sink() if url == "mine:" else None
"""


UNPICKLABLE = "type('Local', (Writer,), {})()"
IN_MAIN = """vars(__import__('__main__')).setdefault(
    'W', type('W', (Writer,), {'__module__': '__main__'}))()"""


@pytest.mark.parametrize("writer", ["Writer()", UNPICKLABLE, IN_MAIN], ids=["yes", "no", "main"])
def test_a_plugins_writer_runs_on_the_workers_if_it_can_be_sent(cli, big, install, writer):
    install("mine", SINK.format(write="", writer=writer))
    result = cli(*RUN[:3], "--workers", 2, "--log", big().url, "--sink", "mine:")
    drivers, writers, rows = zip(
        *map(str.split, Path("commits").read_text().splitlines()), strict=True
    )
    assert (set(drivers), sum(map(int, rows))) == ({str(os.getpid())}, 8192)
    can_be_sent = writer == "Writer()"
    assert len(set(writers) - set(drivers)) == 2 * can_be_sent
    assert ("one process does the work" in result.err) != can_be_sent
    assert ("cannot be sent" in result.err) == (writer == UNPICKLABLE)


def test_by_default_the_drivers_process_is_one_of_the_workers(cli, big, install, monkeypatch):
    monkeypatch.setattr(processes, "cores", lambda: 2)
    monkeypatch.setattr(processes, "_ENTRIES_PER_WORKER", 4096)
    install("mine", SINK.format(write="", writer="Writer()"))
    assert "2 workers" in cli(*RUN[:3], "--log", big().url, "--sink", "mine:").err
    _, writers, rows = zip(*map(str.split, Path("commits").read_text().splitlines()), strict=True)
    assert (len(set(writers)), sum(map(int, rows))) == (2, 8192)
    assert str(os.getpid()) in writers


def test_a_warning_from_workers_is_shown_by_the_driver_in_its_format(cli, big, install):
    warn = "__import__('logging').getLogger('ctingest.mine').warning('careful')"
    install("mine", SINK.format(write=warn, writer="Writer()"))
    flags = ("--workers", 2, "--log-format", "json", "--sink", "mine:")
    lines = cli(*RUN[:3], "--log", big().url, *flags).err.splitlines()
    assert "careful" in [json.loads(line)["message"] for line in lines]


@pytest.mark.parametrize(
    ("write", "said"),
    [
        ("raise OSError('no room')", "plugin mine could not write a batch: OSError: no room"),
        ("return lambda: None", "a receipt of plugin mine cannot be sent"),
    ],
)
def test_a_failure_on_a_worker_is_one_line(cli, big, install, write, said):
    install("mine", SINK.format(write=write, writer="Writer()"))
    result = cli(*RUN[:3], "-q", "--workers", 2, "--log", big().url, "--sink", "mine:", code=1)
    assert said in result.line


def test_a_plain_sink_stays_in_the_driver(cli, big):
    flags = ("--sink", "jsonl:-", "--columns", "sha1", "--workers", 2)
    result = cli(*RUN[:3], "--log", big().url, *flags)
    assert "2 workers" in result.err
    assert len(set(result.out.splitlines())) == len(result.out.splitlines()) == 8192
