"""A table has one keeper at a time, and can be handed from one to the other."""

import shutil
from pathlib import Path

import pytest
from deltalake import CommitProperties, DeltaTable, Transaction

from ctingest_delta_sink.storage.factory import locate
from tests.support.commands import contents
from tests.support.tables import (
    assert_equals_log,
    delta,
    indexes,
    keys,
    rows,
    stored,
    write_foreign,
)


def test_a_table_in_a_catalog_is_not_written_without_it(cli, sqlite, fill, log):
    fill(log, "ct", (0, 10))
    fetch = ("--log", log.url, "--from", 0, "--table", "ct")
    with sqlite.left_out():
        fill(log, "stg", (10, 20))
        before = contents("ct/_delta_log")
        for words in (
            ("run", *fetch),
            ("run", "--table", "ct"),
            ("follow", *fetch),
            ("optimize", "--table", "ct", "--vacuum"),
            ("merge", "--table", "ct", "--staging-path", "stg"),
            ("merge", "--table", "stg", "--staging-path", "ct"),
        ):
            assert sqlite.url in cli(*words, code=2).line
        assert "belongs to" in cli("run", *fetch, "--catalog", "sqlite:///other", code=2).line
        assert cli("gaps", *fetch, "--json").spans("gaps") == [(10, 40)]
        shutil.rmtree("ct/_ctingest")
        assert "--catalog" in cli("run", *fetch, code=2).line
    assert contents("ct/_delta_log") == before
    assert not Path("other").exists()


def test_the_mark_holds_before_anything_is_mirrored(cli, sqlite, fill, log, outage):
    with outage("ct"):
        fill(log, "ct", (0, 10))
    with sqlite.left_out():
        assert (
            "--catalog" in cli("run", "--log", log.url, "--from", 0, "--table", "ct", code=1).line
        )


def test_a_plain_table_is_refused_until_it_is_imported_and_is_plain_again_once_detached(
    cli, catalog, fill, log, place
):
    table = f"{place}/ct"
    with catalog.left_out():
        fill(log, table, (0, 5), (5, 10))
        cli("optimize", "--table", table)
        fill(log, table, (10, 15))
    assert "catalog import" in cli("run", "--from", 0, "--table", table, code=2).line
    for expected in (1, 0):
        assert (
            len(cli("catalog", "import", "--table", table, "--json").json["imported"]) == expected
        )
    fill(log, table, (15, 30))
    store = locate(table)
    store.delete(f"_delta_log/{name}" for name in store.names("_delta_log"))
    for expected in (1, 0):
        assert (
            len(cli("catalog", "detach", "--table", table, "--json").json["detached"]) == expected
        )
    assert catalog.sql("SELECT count(*) FROM dl_actions") == [(0,)]
    assert "ctingest.catalog" not in delta(table).metadata().configuration
    with catalog.left_out():
        fill(log, table, (30, 40))
    assert_equals_log(table, log)


def test_import_keeps_all_that_another_writer_put_in_its_log(cli, sqlite, log):
    write_foreign("ct", keys(log.url, range(5)), base64_der=True)
    (file,) = Path("ct").glob("*/*.parquet")
    file.rename(file.with_name("a b:é.parquet"))
    first = Path(f"ct/_delta_log/{0:020}.json")
    first.write_text(first.read_text().replace(file.name, "a%20b:%c3%a9.parquet"))
    progress = CommitProperties(app_transactions=[Transaction("theirs", 7)])
    DeltaTable("ct").create_write_transaction(
        [], "append", DeltaTable("ct").schema(), ["seen_date"], commit_properties=progress
    )
    before = rows("ct")
    cli("catalog", "import", "--table", "ct")
    assert (rows("ct"), DeltaTable("ct").transaction_version("theirs")) == (before, 7)
    cli("optimize", "--table", "ct")
    assert rows("ct") == before


def test_a_table_that_is_being_written_changes_no_hands(cli, sqlite, fill, log):
    fill(log, "ct", (0, 5))
    write_foreign("plain", keys(log.url, range(5)))
    for command, table in (("detach", "ct"), ("import", "plain")):
        with locate(table).lock("writers", shared=True):
            assert "stop it" in cli("catalog", command, "--table", table, code=1).line


@pytest.mark.parametrize("flags", [[], ["--catalog", "sqlite:///db/cat"]], ids=["none", "new"])
def test_a_table_outlives_its_catalog(cli, sqlite, fill, log, flags):
    fill(log, "ct", (0, 10))
    shutil.rmtree("db")
    assert "detach --force" in cli("run", "--table", "ct", code=2).line
    with sqlite.left_out():
        cli("catalog", "detach", "--table", "ct", *flags, code=2)
        cli("catalog", "detach", "--table", "ct", *flags, "--force")
        fill(log, "ct", (10, 40))
    assert_equals_log("ct", log)


def test_a_copy_is_not_the_table_and_a_deleted_table_can_be_forgotten(cli, sqlite, fill, log):
    fill(log, "ct", (0, 10))
    shutil.copytree("ct", "copy")
    assert "under that path" in cli("run", "--from", 0, "--table", "copy", code=2).line
    for command in ("import", "detach"):
        assert "has this table at" in cli("catalog", command, "--table", "copy", code=2).line
    shutil.rmtree("ct")
    assert "catalog detach" in cli("gaps", "--table", "ct", code=1).line
    cli("catalog", "detach", "--table", "ct", "--force")
    cli("catalog", "import", "--table", "copy")
    fill(log, "copy", (10, 12))
    assert (indexes("copy"), stored("ct")) == (list(range(12)), 0)


def test_a_catalog_does_not_take_back_a_table_that_was_detached_without_it(cli, sqlite, fill, log):
    fill(log, "ct", (0, 10))
    Path("broken").write_text("x" * 999)
    cli("catalog", "detach", "--table", "ct", "--force", "--catalog", "sqlite:///broken")
    for words in (("run", "--from", 0), ("optimize", "--vacuum")):
        assert "as a plain table" in cli(*words, "--table", "ct", code=2).line


def test_a_detach_that_cannot_finish_changes_nothing(cli, sqlite, fill, log, outage):
    fill(log, "ct", (0, 10))
    with outage("ct"):
        for flags in ([], ["--force"]):
            cli("catalog", "detach", "--table", "ct", *flags, code=1)
    fill(log, "ct", (10, 40))
    assert_equals_log("ct", log)


def test_detach_takes_just_the_table_that_is_named(cli, sqlite, fill, log, monkeypatch):
    fill(log, "ct", (0, 10))
    fill(log, "stg", (10, 20))
    monkeypatch.setenv("CTINGEST_TABLE", "ct")
    assert "no table" in cli("catalog", "detach", "--table", "typo", code=1).line
    cli("catalog", "detach", "--staging-path", "stg")
    assert (bool(sqlite.table("ct")), bool(sqlite.table("stg"))) == (True, False)
