"""When a follower judges its findings, and when it has caught up."""

import sqlite3
import time
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace

import pytest

from ctingest.coverage import IndexSet
from ctingest.jobs import LogState
from ctingest_watch.certificate import Certificate
from ctingest_watch.scheduling import JudgingSchedule
from ctingest_watch.store.database import AlertsFile
from ctingest_watch.store.findings import Findings
from ctingest_watch.store.progress import CheckProgress

LOG, SIZE, PATIENCE = "https://log.test", 100, 600


class Judge:
    """It records the indexes that it is given."""

    def __init__(self, file):
        self.findings, self.new, self.earlier, self.summaries = Findings(file), [], [], 0

    def find(self, index):
        self.findings.add(str(index), Certificate(LOG, index), is_earlier=False)

    def judge_new(self, **_):
        self.new += [each.cert_index for _, each in self.findings.take(9, is_earlier=False)]

    def judge_earlier(self, **_):
        self.earlier += [each.cert_index for _, each in self.findings.take(9, is_earlier=True)]
        self.summarize()

    def summarize(self):
        self.summaries += 1


@pytest.fixture
def watcher():
    with closing(AlertsFile(Path("alerts"))) as file:
        yield SimpleNamespace(judge=Judge(file), progress=CheckProgress(file), has_table=True)


def run(schedule, checked):
    log = LogState(LOG, SIZE, checked, time.time(), None, False, False, SIZE)
    keys = {LOG: IndexSet.spanning(0, checked)}
    schedule.run([log], keys, keys)
    return schedule.has_caught_up


def test_a_finding_of_a_backfill_is_never_new(watcher):
    """With no table, a batch can be checked just before the new findings are judged."""
    run(JudgingSchedule(watcher, PATIENCE), 0)
    for index in (SIZE - 1, SIZE):
        watcher.judge.find(index)
    watcher.judge.judge_new()
    assert watcher.judge.new == [SIZE]


def test_a_run_that_checked_nothing_was_not_the_first(watcher):
    watcher.progress.change_items((), [".corp.test"], (), {}, None)
    watcher.judge.find(0)
    run(JudgingSchedule(watcher, PATIENCE), SIZE)
    assert watcher.judge.earlier == [0]


def test_a_summary_that_could_not_be_stored_is_tried_again(watcher, monkeypatch):
    schedule = JudgingSchedule(watcher, PATIENCE)
    watcher.judge.find(0)
    with monkeypatch.context() as patch:
        patch.setattr(Judge, "summarize", lambda _: sqlite3.connect("no/such/folder"))
        with pytest.raises(sqlite3.OperationalError):
            run(schedule, SIZE)
    run(schedule, SIZE)
    assert watcher.judge.summaries == 1


def test_it_waits_for_a_backlog_until_that_stalls(watcher, monkeypatch):
    schedule, began, found = JudgingSchedule(watcher, PATIENCE), time.monotonic(), []
    for hours, checked in enumerate([10, 20, 20, 30, SIZE]):
        monkeypatch.setattr(time, "monotonic", lambda hours=hours: began + hours * 3600)
        found.append(run(schedule, checked))
    assert found == [False, False, True, False, True]
