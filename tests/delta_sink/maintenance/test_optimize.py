import os
import shutil
import uuid
from pathlib import Path

import pytest

from ctingest import Settings
from ctingest_ct_source.schema import SCHEMA
from ctingest_delta_sink.maintenance.compaction import Compaction
from ctingest_delta_sink.maintenance.vacuum import FollowerVacuum, Retention, vacuum
from ctingest_delta_sink.storage.factory import locate
from ctingest_delta_sink.table.open_table import OpenTable
from tests.support.tables import (
    assert_equals_log,
    data_files,
    delta,
    indexes,
    keys,
    open_table,
    rows,
    write_foreign,
)

OPTIMIZE = ("optimize", "--table", "ct", "--json")


@pytest.fixture
def scattered(filled):
    return filled(40, *((start, start + 10) for start in range(0, 40, 10)))


def test_small_files_become_one_for_each_date(cli, serve, fill, place):
    logs, table = [serve(40), serve(40, tiled=True)], f"{place}/ct"
    for log in logs:
        fill(log, table, (0, 10), (30, 40), (10, 25))
    before = rows(table)
    cli("optimize", "--table", table)
    assert rows(table) == before
    assert len(delta(table).file_uris()) == 2
    assert "_last_checkpoint" in locate(table).names("_delta_log")
    assert cli("gaps", "--table", table, "--json").spans("gaps") == [(25, 30)] * 2
    version = delta(table).version()
    report = cli("optimize", "--table", table, "--vacuum", "--retention", 0, "--json").json
    assert report["removed"] == 0 < report["vacuumed"]
    assert (rows(table), delta(table).version()) == (before, version)


def test_a_foreign_table_gets_our_layout_and_loses_its_repeats(cli, log, fill, monkeypatch):
    other = "https://other.example"
    write_foreign("ct", keys(log.url + "/", [5, 6, 6, 7]) + keys(other, [1, 3]), base64_der=True)
    fill(log, "ct", (0, 5))
    write_foreign("ct", keys(log.url, [4, 7, 8]) + keys(other, [3]), base64_der=True)
    assert cli(*OPTIMIZE).json["repeats"] == 4
    assert (indexes("ct", log.url + "/"), indexes("ct", other)) == (list(range(9)), [1, 3])
    assert [row["sha1"] == "foreign" for row in rows("ct")[:9]] == [False] * 5 + [True] * 4
    layouts = {
        file.partition["seen_date"]: file.path.split("/")[1][:3]
        for file in open_table("ct").all_files()
    }
    assert (layouts, len(delta("ct").file_uris())) == (
        {"2026-05-01": "ct1", "2026-04-30": "ct1", "2026-06-09": "ct2"},
        3,
    )
    monkeypatch.setattr("ctingest_delta_sink.files.inspection.scan_keys", None)
    assert cli("gaps", "--table", "ct", "--json").spans("gaps") == [(2, 3)]


def test_a_row_deleted_during_compaction_does_not_come_back(cli, scattered, monkeypatch):
    swap = Compaction._replace

    def late(self, old, written):
        new = list(written)
        delta("ct").delete("cert_index = 3")
        return swap(self, old, new)

    monkeypatch.setattr(Compaction, "_replace", late)
    cli(*OPTIMIZE)
    assert indexes("ct") == [index for index in range(40) if index != 3]


def test_vacuum_keeps_recent_versions_and_other_peoples_files(cli, scattered):
    theirs = data_files("ct")[0].with_name("mine.parquet")
    theirs.write_text("mine")
    for path in data_files("ct"):
        os.utime(path, (0, 0))
    assert cli(*OPTIMIZE, "--vacuum").json["vacuumed"] == 0
    assert "unit" in cli(*OPTIMIZE, "--vacuum", "--retention", 24, code=2).line
    assert cli(*OPTIMIZE, "--vacuum", "--retention", "0s").json["vacuumed"] > 0
    assert len(data_files("ct")) == 3
    assert theirs.exists()
    assert_equals_log("ct", scattered)


def test_vacuum_spares_a_file_that_a_writer_may_be_about_to_commit(cli, scattered):
    first = data_files("ct")[0]
    stray = Path(shutil.copy(first, first.with_name(first.name[:-24] + "0" * 16 + ".parquet")))
    with locate("ct").lock("writers", shared=True):
        cli(*OPTIMIZE, "--vacuum", "--retention", 0)
    assert stray.exists()
    cli(*OPTIMIZE, "--vacuum", "--retention", 0)
    assert not stray.exists()


def test_vacuum_spares_a_file_that_another_program_may_be_about_to_commit(cli, scattered):
    theirs = data_files("ct")[0].with_name(f"part-00000-{uuid.uuid4()}-c000.snappy.parquet")
    theirs.touch()
    cli(*OPTIMIZE, "--vacuum", "--retention", 0)
    assert theirs.exists()
    os.utime(theirs, (0, 0))
    cli(*OPTIMIZE, "--vacuum", "--retention", 0)
    assert not theirs.exists()


def test_vacuum_expires_the_log_below_an_old_checkpoint(cli, scattered):
    cli(*OPTIMIZE)
    for path in Path("ct/_delta_log").iterdir():
        os.utime(path, (0, 0))
    cli(*OPTIMIZE, "--vacuum")
    assert len(list(Path("ct/_delta_log").glob("*.json"))) == 1
    assert_equals_log("ct", scattered)


def test_a_table_that_is_not_there_is_not_made(cli):
    assert "no table" in cli(*OPTIMIZE, code=1).line
    assert not list(Path().iterdir())


def test_vacuum_knows_a_file_that_the_log_names_by_its_absolute_path(cli):
    write_foreign("ct", keys("https://ct.example", [1]))
    commit = Path(f"ct/_delta_log/{0:020}.json")
    commit.write_text(
        commit.read_text().replace('"path":"', f'"path":"{Path("ct").resolve().as_uri()}/')
    )
    os.utime(data_files("ct")[0], (0, 0))
    (table := OpenTable(locate("ct"), SCHEMA, Settings({}))).refresh()
    vacuum(table, Retention.exactly(0))
    assert len(data_files("ct")) == 1


@pytest.mark.parametrize("whose", ["another program's", "ours, with a retention"])
def test_a_followers_vacuum_leaves_history_that_is_not_its_to_end(log, fill, whose):
    if whose == "another program's":
        write_foreign("ct", keys(log.url, [1]))
    else:
        fill(log, "ct", (0, 1))
        delta("ct").alter.set_table_properties(
            {"delta.deletedFileRetentionDuration": "interval 30 days"}
        )
    delta("ct").delete()
    (table := OpenTable(locate("ct"), SCHEMA, Settings({}))).refresh()
    FollowerVacuum(_listing_due=0).run(table, 0)
    assert len(data_files("ct")) == 1
