"""The summary changes what a command reads, and never its answer."""

import os
import shutil
from pathlib import Path

import pytest

from ctingest_delta_sink.storage.local import LocalStore
from ctingest_delta_sink.summary.tracker import FileTracker
from tests.support.commands import contents
from tests.support.shared import store_spans
from tests.support.tables import assert_equals_log, data_files, delta, indexes, keys, write_foreign

GAPS = ("gaps", "--table", "ct", "--json")
SPANS = [(0, 2), (2, 4), (4, 6), (6, 8), (8, 10), (15, 17)]
SUMMARY = Path("ct/_ctingest/summary")


@pytest.fixture(params=["plain", "catalog"])
def kind(request, monkeypatch):
    if request.param == "catalog":
        monkeypatch.setenv("CTINGEST_CATALOG", f"sqlite:///{os.getcwd()}/catalog.db")
    return request.param


def build_paged(serve):
    store_spans(log := serve(40), "ct", *SPANS)
    return log


@pytest.fixture
def paged(small_pages, serve, shared):
    """A table whose first files are in the pages of its summary."""
    # A catalog records the table's path, so its tables cannot be copied.
    log = build_paged(serve) if "CTINGEST_CATALOG" in os.environ else shared(build_paged)
    assert len(list(SUMMARY.glob("*.page"))) >= 2
    return log


@pytest.fixture
def listings(monkeypatch):
    """Grows each time that all of a table's files are listed."""
    found, rebuild = [], FileTracker._rebuild

    def noted(self, *args):
        if self.inspector.store.root.name == "ct":
            found.append(self)
        rebuild(self, *args)

    monkeypatch.setattr(FileTracker, "_rebuild", noted)
    return found


def cache():
    return Path(os.environ["XDG_CACHE_HOME"], "ctingest/summaries")


def test_everyday_commands_do_not_list_the_table(cli, kind, paged, listings):
    shutil.rmtree(cache(), ignore_errors=True)
    assert cli(*GAPS).spans("gaps") == [(10, 15)]
    cli("status", "--table", "ct")
    cli("run", "--table", "ct", "--from", 0, "--to", 20)
    cli("run", "--table", "ct", "--from", 0, "--staging-path", "stg")
    cli("merge", "--staging-path", "stg")
    assert cli(*GAPS).spans("gaps") == []
    assert not listings
    assert_equals_log("ct", paged)


def test_a_reader_pays_once_and_leaves_the_table_alone(cli, log, listings):
    write_foreign("ct", keys(log.url, [0, 5]))
    before = contents("ct")
    assert [cli(*GAPS).spans("gaps") for _ in range(2)] == [[(1, 5)]] * 2
    cli("run", "--table", "ct", "--staging-path", "stg")
    assert len(listings) == 1
    assert contents("ct") == before


def test_other_programs_commits_are_seen(cli, paged):
    delta("ct").delete("cert_index = 3")
    write_foreign("ct", keys(paged.url, [11]), nullable=False)
    assert cli(*GAPS).spans("gaps") == [(3, 4), (10, 11), (12, 15)]
    delta("ct").restore(2)
    assert cli(*GAPS).json["logs"][0]["stop"] == 4
    assert cli(*GAPS).spans("gaps") == []


DAMAGE = {
    "deleted": Path.unlink,
    "empty": lambda path: path.write_bytes(b""),
    "flipped": lambda path: path.write_bytes(
        path.read_bytes()[:30] + b"?" + path.read_bytes()[31:]
    ),
    "a folder": lambda path: (path.unlink(), path.mkdir()),
}


@pytest.mark.parametrize("damage", DAMAGE)
@pytest.mark.parametrize("part", ["root-1", "*.page"])
def test_a_damaged_summary_is_rebuilt(cli, paged, fill, part, damage):
    shutil.rmtree(cache(), ignore_errors=True)
    for path in SUMMARY.glob(part):
        DAMAGE[damage](path)
    fill(paged, "stg", (0, 40))
    assert cli("merge", "--table", "ct", "--staging-path", "stg", "--json").merged == (28, 12)
    assert_equals_log("ct", paged)


def test_a_copy_with_another_history_does_not_use_the_summary(cli, log, fill):
    fill(log, "ct", (0, 5))
    shutil.copytree("ct", "copy")
    fill(log, "ct", (10, 15))
    fill(log, "copy", (20, 25))
    shutil.copy("copy/_ctingest/summary/root-1", SUMMARY)
    assert cli(*GAPS).spans("gaps") == [(5, 10)]


def test_a_new_table_at_the_same_path_does_not_use_the_summary(cli, log):
    for last in (5, 9):
        shutil.rmtree("ct", ignore_errors=True)
        write_foreign("ct", keys(log.url, [0, last]))
        assert cli(*GAPS).spans("gaps") == [(1, last)]


def test_a_restored_catalog_does_not_use_a_later_summary(cli, log, fill, monkeypatch):
    monkeypatch.setenv("CTINGEST_CATALOG", f"sqlite:///{os.getcwd()}/catalog.db")
    fill(log, "ct", (0, 5))
    shutil.copy("catalog.db", "backup.db")
    fill(log, "ct", (5, 10))
    shutil.copy("backup.db", "catalog.db")
    assert cli(*GAPS).json["logs"][0]["stop"] == 5


def test_a_cache_that_cannot_be_written_is_no_error(cli, log):
    cache().write_text("a file")
    write_foreign("ct", keys(log.url, [0, 5]))
    result = cli(*GAPS)
    assert (result.spans("gaps"), result.err) == ([(1, 5)], "")


@pytest.mark.parametrize("command", [("gaps", "--check"), ("verify",), ("optimize",)])
def test_the_thorough_commands_find_any_lost_file(cli, kind, paged, command):
    data_files("ct")[0].unlink()
    cli(*GAPS)
    assert "it is gone" in cli(*command, "--table", "ct", code=1).line


@pytest.mark.parametrize("damage", ["deleted", "flipped"])
def test_merge_checks_an_old_file_before_it_drops_staged_rows(cli, kind, paged, fill, damage):
    fill(paged, "stg", (0, 2))
    DAMAGE[damage](data_files("ct")[0])
    assert "is damaged" in cli("merge", "--table", "ct", "--staging-path", "stg", code=1).line
    assert indexes("stg") == [0, 1]


def test_merge_reads_a_foreign_file_again_before_it_drops_staged_rows(cli, log, fill):
    write_foreign("ct", keys(log.url, [0, 1]))
    fill(log, "stg", (0, 2))
    cli(*GAPS)
    (file,) = data_files("ct")
    file.write_bytes(bytes(file.stat().st_size))
    assert "is damaged" in cli("merge", "--table", "ct", "--staging-path", "stg", code=1).line
    assert indexes("stg") == [0, 1]


def test_a_commit_reads_only_the_end_of_the_log(cli, paged, monkeypatch):
    read, get, last = [], LocalStore.get, delta("ct").version()
    monkeypatch.setattr(LocalStore, "get", lambda self, p: read.append(p) or get(self, p))
    cli("run", "--table", "ct")
    assert min(path for path in read if path.startswith("_delta_log/0")).endswith(f"0{last}.json")
    assert not [path for path in read if path.endswith(".page")]


def test_vacuum_deletes_old_pages_that_nothing_names(cli, paged):
    (stray := SUMMARY / "stray.page").touch()
    for path in SUMMARY.iterdir():
        os.utime(path, (0, 0))
    named = set(SUMMARY.iterdir()) - {stray}
    cli("optimize", "--table", "ct", "--vacuum")
    assert not stray.exists()
    assert named <= set(SUMMARY.iterdir())


@pytest.mark.parametrize("then", ["nothing", "a new property"])
def test_s3_is_not_asked_about_a_file_that_was_seen_before(cli, serve, fill, s3, proxy, then):
    log, asked = serve(600), []
    fill(log, s3, (200, 400))  # the files around midnight are sparse
    shutil.rmtree(cache(), ignore_errors=True)
    write_foreign(s3, keys(log.url, [5]), nullable=False)
    proxy.fault = lambda request: asked.append(request.path)
    assert cli("gaps", "--table", s3, "--json").spans("gaps") == [(6, 200)]
    assert {"part-" in path for path in asked if ".parquet" in path} == {True}
    if then == "a new property":
        delta(s3).alter.set_table_properties({"delta.appendOnly": "false"})
    asked.clear()
    assert cli("gaps", "--table", s3, "--json").spans("gaps") == [(6, 200)]
    assert asked
    assert not [path for path in asked if "seen_date" in path]
