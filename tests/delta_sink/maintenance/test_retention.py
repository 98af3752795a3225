"""Vacuum goes by the table's own retention, for its data and for its log."""

import os
import sqlite3
import time
from contextlib import closing
from pathlib import Path

import pytest

from ctingest_delta_sink.maintenance.vacuum import FollowerVacuum
from tests.support.aged import DAY
from tests.support.commands import Result, wait_until
from tests.support.tables import (
    data_files,
    delta,
    forget_commits,
    indexes,
    keys,
    open_table,
    write_foreign,
)

TABLE, URL = "ct-table", "https://log.example"
DATA, LOG = "delta.deletedFileRetentionDuration", "delta.logRetentionDuration"
CLEANUP = "delta.enableExpiredLogCleanup"
FIRST_COMMIT = Path(TABLE, f"_delta_log/{0:020}.json")

FREQUENT_VACUUMS = """
    from ctingest_retention import compaction
    compaction._SECONDS_BETWEEN_VACUUMS = 0.1
"""


def age(days):
    """Make all that has happened to the table so far that old."""
    moment = time.time() - days * DAY
    for path in Path(TABLE).rglob("*"):
        os.utime(path, (moment, moment))
    if Path("c.db").exists():
        with closing(sqlite3.connect("c.db")) as db, db:
            db.execute("UPDATE dl_mirror_status SET mirrored_at = ?", [int(moment * 1000)])


def set_properties(properties):
    delta(TABLE).alter.set_table_properties({"delta.checkpointInterval": "1", **properties})


@pytest.mark.parametrize("how", ["optimize", "catalog", "follower"])
@pytest.mark.parametrize(
    ("properties", "days", "keeps_data", "keeps_log"),
    [
        ({}, 2, False, False),
        ({DATA: "interval 90 days", LOG: "interval 365 days"}, 2, True, True),
        ({DATA: "interval 90 days", LOG: "interval 365 days"}, 91, False, True),
        ({DATA: "interval 90 days", LOG: "interval 365 days"}, 366, False, False),
        ({DATA: "interval 1 hours", LOG: "interval 1 hours"}, 0.5, True, True),
        ({CLEANUP: "false"}, 366, False, True),
    ],
)
def test_the_longer_retention_applies(
    cli, filled, monkeypatch, how, properties, days, keeps_data, keeps_log
):
    filled(40, (0, 5), (5, 10), table=TABLE)
    old = data_files(TABLE)
    set_properties(properties)
    if how == "catalog":
        monkeypatch.setenv("CTINGEST_CATALOG", "sqlite:///c.db")
        cli("catalog", "import", "--table", TABLE)
    cli("optimize")
    age(days)
    if how == "follower":
        FollowerVacuum().run(open_table(TABLE), DAY)
    else:
        cli("optimize", "--vacuum")
    assert (all(map(Path.exists, old)), FIRST_COMMIT.exists()) == (keeps_data, keeps_log)
    assert indexes(TABLE) == list(range(10))


def test_a_retention_that_is_given_overrides_the_tables(cli, log, fill):
    fill(log, TABLE, (0, 5), (5, 10))
    old = data_files(TABLE)
    set_properties({DATA: "interval 90 days", LOG: "interval 365 days"})
    cli("optimize")
    age(2)
    cli("optimize", "--vacuum", "--retention", "1d")
    assert not any(path.exists() for path in (*old, FIRST_COMMIT))


def test_an_old_file_is_kept_if_the_commit_of_its_recent_removal_has_expired(cli, log, fill):
    fill(log, TABLE, (0, 5), (5, 10))
    age(100)
    cli("optimize")
    fill(log, TABLE, (39, 40))
    forget_commits(TABLE, before=delta(TABLE).version())
    assert cli("optimize", "--vacuum", "--json").json["vacuumed"] == 0


@pytest.mark.parametrize(
    ("properties", "days", "keeps_log"),
    [
        ({}, 29, True),
        ({}, 31, False),
        ({LOG: "interval 2 days"}, 3, False),
        ({CLEANUP: "false"}, 31, True),
    ],
)
def test_a_follower_expires_the_log_of_another_programs_table(properties, days, keeps_log):
    write_foreign(TABLE, keys(URL, [1]))
    set_properties(properties)
    delta(TABLE).create_checkpoint()
    age(days)
    FollowerVacuum().run(open_table(TABLE), DAY)
    assert (FIRST_COMMIT.exists(), indexes(TABLE)) == (keeps_log, [1])


def test_a_follower_vacuums_while_its_logs_are_idle(spawn, log, install):
    install("frequent", FREQUENT_VACUUMS)
    for number in (38, 39):
        write_foreign(TABLE, keys(log.url, [number]))
    delta(TABLE).create_checkpoint()
    age(31)
    follower = spawn("follow")
    wait_until(lambda: not FIRST_COMMIT.exists())
    follower.terminate()
    assert (Result.of(follower).code, indexes(TABLE)) == (0, [38, 39])


@pytest.mark.parametrize(("days", "files"), [(6, 1), (8, 0)])
def test_a_follower_frees_another_programs_rows_that_keep_deleted(cli, days, files):
    write_foreign(TABLE, keys(URL, [0, 1]))
    cli("optimize", "--keep", "1s")
    age(days)
    FollowerVacuum(_listing_due=0).run(open_table(TABLE), DAY)
    assert len(data_files(TABLE)) == files


def test_old_change_data_is_deleted(cli, log, fill):
    fill(log, TABLE, (0, 5))
    set_properties({"delta.enableChangeDataFeed": "true"})
    delta(TABLE).delete("cert_index = 3")
    (changes,) = Path(TABLE, "_change_data").rglob("*.parquet")
    cli("optimize", "--vacuum")
    assert changes.exists()
    age(2)
    cli("optimize", "--vacuum")
    assert not changes.exists()
