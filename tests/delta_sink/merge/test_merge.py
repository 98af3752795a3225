import shutil
import threading
from pathlib import Path

import pytest
from deltalake import DeltaTable

from ctingest_delta_sink.merge import cleanup, merge_into
from ctingest_delta_sink.storage.local import LocalStore
from tests.support.commands import Result, contents, wait_until
from tests.support.tables import assert_equals_log, data_files, indexes, keys, rows, write_foreign


def operations(table):
    return [commit["operation"] for commit in DeltaTable(table).history()]


def flip_middle(data):
    return data[: len(data) // 2] + bytes([data[len(data) // 2] ^ 1]) + data[len(data) // 2 + 1 :]


@pytest.fixture
def staged(cli, log, fill):
    """`ct` has the first ten entries, and its staging table `stg` the others."""
    fill(log, "ct", (0, 10))
    cli("run", "--from", 0, "--table", "ct", "--staging-path", "stg")


def test_auto_adopts_files_and_merge_into_merges_for_the_same_rows(cli, staged):
    for table in ("ct", "stg"):
        shutil.copytree(table, table + "2")
    inodes = {path.stat().st_ino for path in data_files("stg")}
    auto = cli("merge", "--staging-path", "stg", "--json")
    forced = cli(
        "merge", "--staging-path", "stg2", "--table", "ct2", "--strategy", "merge-into", "--json"
    )
    assert auto.merged == forced.merged == (30, 0)
    assert (auto.json["adopted"], forced.json["merge_into"]) == (30, 30)
    assert rows("ct") == rows("ct2")
    assert inodes < {path.stat().st_ino for path in data_files("ct")}
    assert "MERGE" not in operations("ct")
    assert "MERGE" in operations("ct2")


def test_merge_into_goes_in_bounded_pieces(cli, serve, fill, monkeypatch):
    log = serve(600)
    fill(log, "stg", (0, 100), (100, 600))
    monkeypatch.setattr(merge_into, "_PIECE_BYTES", 1)
    cli("merge", "--staging-path", "stg", "--table", "ct", "--strategy", "merge-into")
    assert operations("ct").count("MERGE") >= 3
    assert_equals_log("ct", log)


def test_a_piece_that_would_make_merge_into_read_too_much_is_appended(
    cli, log, fill, monkeypatch, strategy
):
    write_foreign("ct", keys(log.url, range(0, 40, 2)))
    fill(log, "stg", (0, 40))
    monkeypatch.setattr(merge_into, "_MAX_ROWS_SCANNED", 19)
    merged = cli(
        "merge", "--staging-path", "stg", "--table", "ct", "--strategy", strategy, "--json"
    )
    assert merged.merged == (20, 20)
    assert merged.json["appended"] == 20
    assert ("20 rows were appended without MERGE INTO" in merged.err) == (strategy == "merge-into")
    assert indexes("ct") == list(range(40))
    assert "MERGE" not in operations("ct")


def test_the_live_service_may_write_while_merge_into_runs(cli, log, staged, monkeypatch):
    merge = DeltaTable.merge

    def once(*args, **options):
        monkeypatch.setattr(DeltaTable, "merge", merge)
        write_foreign("ct", keys(log.url, [20, 500]), nullable=False)
        return merge(*args, **options)

    monkeypatch.setattr(DeltaTable, "merge", once)
    merged = cli("merge", "--staging-path", "stg", "--strategy", "merge-into", "--json")
    assert merged.merged == (29, 1)
    assert indexes("ct") == [*range(40), 500]


def test_rows_staged_during_a_merge_stay_in_staging(cli, serve, staged, monkeypatch):
    clear = cleanup.clear

    def late(*args):
        write_foreign("stg", keys("https://late.example", [1]), nullable=False)
        clear(*args)

    monkeypatch.setattr(cleanup, "clear", late)
    assert "merge again" in cli("merge", "--staging-path", "stg").err
    assert (indexes("ct"), indexes("stg")) == (list(range(40)), [1])


def test_staging_stays_while_a_run_holds_it(cli, spawn, serve, staged):
    slow, released = serve(20, seed=1), threading.Event()
    slow.fault = lambda request, _: request.kind == "entries" and released.wait(100) and None
    run = spawn("run", "--log", slow.url, "--from", 0, "--staging-path", "stg")
    wait_until(lambda: any(request.kind == "entries" for request in slow.requests))
    assert "a run is still writing" in cli("merge", "--staging-path", "stg").err
    released.set()
    assert Result.of(run).code == 0
    cli("merge", "--staging-path", "stg")
    assert_equals_log("ct", slow)
    assert not Path("stg").exists()


def test_two_merges_at_once_insert_each_row_once(spawn, log, staged):
    command = ("merge", "--staging-path", "stg", "--table", "ct", "--json")
    results = [Result.of(merge) for merge in [spawn(*command), spawn(*command)]]
    assert sorted((r.code, r.json["inserted"]) for r in results) == [(0, 0), (0, 30)]
    assert_equals_log("ct", log)
    assert not Path("stg").exists()


def test_a_damaged_staged_file_does_not_reach_main(cli, staged, strategy):
    path = data_files("stg")[0]
    path.write_bytes(flip_middle(path.read_bytes()))
    assert (
        "is damaged" in cli("merge", "--staging-path", "stg", "--strategy", strategy, code=1).line
    )
    assert path.exists()
    assert indexes("ct") == list(range(10))


def test_a_staged_row_is_not_dropped_for_a_damaged_copy_in_main(cli, log, staged, fill):
    before = set(data_files("ct"))
    fill(log, "ct", (10, 40))
    path = max(set(data_files("ct")) - before)
    path.write_bytes(flip_middle(path.read_bytes()))
    assert path.name in cli("merge", "--staging-path", "stg", code=1).line
    assert indexes("stg") == list(range(10, 40))


def test_an_emptied_commit_file_does_not_make_staging_look_empty(cli, staged):
    Path(f"stg/_delta_log/{1:020}.json").write_text("")
    before = contents()
    assert "is torn" in cli("merge", "--staging-path", "stg", code=1).line
    assert contents() == before


def test_staging_is_kept_if_main_is_replaced_at_the_moment_of_a_commit(
    cli, log, staged, monkeypatch
):
    commit = LocalStore.create

    def replace_first(*args):
        shutil.rmtree("ct")
        for index in (100, 101):
            write_foreign("ct", keys(log.url, [index]))
        return commit(*args)

    monkeypatch.setattr(LocalStore, "create", replace_first)
    cli("merge", "--staging-path", "stg", code=1)
    assert indexes("stg") == list(range(10, 40))


@pytest.mark.parametrize("force", [(), ("--force",)])
@pytest.mark.parametrize("command", ["merge", "run"])
@pytest.mark.parametrize(
    ("spelling", "relation"),
    [
        ("ct", "is"),
        ("./ct/", "is"),
        ("ct/../ct", "is"),
        ("link", "is"),
        ("file://{cwd}/ct", "is"),
        (".", "contains"),
        ("ct/stg", "lies inside"),
        ("link/_delta_log", "lies inside"),
    ],
)
def test_staging_may_not_overlap_main(cli, tmp_path, command, spelling, relation, force):
    write_foreign("ct", keys("https://ct.example", [1]))
    Path("link").symlink_to("ct")
    before = contents()
    flags = ("--table", "ct", "--staging-path", spelling.format(cwd=tmp_path), *force)
    assert f" {relation} the main table" in cli(command, *flags, code=2).line
    assert contents() == before


def test_a_staging_table_names_its_main_table_wherever_the_command_is_run(
    cli, log, staged, monkeypatch
):
    Path("elsewhere").mkdir()
    monkeypatch.chdir("elsewhere")
    assert cli("gaps", "--staging-path", "../stg", "--from", 0, "--json").json["entries"] == 0
    cli("merge", "--staging-path", "../stg")
    assert_equals_log("../ct", log)
    assert not list(Path().iterdir())


@pytest.mark.parametrize("command", ["merge", "run"])
def test_another_main_table_is_refused_unless_forced(cli, staged, command):
    before = contents()
    flags = (command, "--staging-path", "stg", "--table", "other")
    assert "is the staging table of" in cli(*flags, code=2).line
    assert contents() == before
    cli(*flags, "--force")
    assert indexes("other" if command == "merge" else "stg") == list(range(10, 40))


def test_swapped_flags_are_refused(cli, staged):
    before = contents()
    assert "swap" in cli("merge", "--staging-path", "ct", "--table", "stg", code=2).line
    assert contents() == before


def test_a_main_table_that_has_moved_has_to_be_named(cli, log, staged):
    Path("ct").rename("moved")
    assert "there is no table at" in cli("merge", "--staging-path", "stg", code=2).line
    cli("merge", "--staging-path", "stg", "--table", "moved")
    assert_equals_log("moved", log)


def test_an_unmarked_table_is_merged_only_into_one_that_is_named_or_exists(cli, log, fill):
    fill(log, "stg", (10, 40))
    assert "name it with --table" in cli("merge", "--staging-path", "stg", code=2).line
    fill(log, "ct-table", (0, 10))
    cli("merge", "--staging-path", "stg")
    assert_equals_log("ct-table", log)


def test_a_folder_that_is_no_table_is_left_untouched(cli):
    Path("photos/seen_date=2026-01-01").mkdir(parents=True)
    Path("photos/seen_date=2026-01-01/part.parquet").write_text("mine")
    before = sorted(Path().rglob("*"))
    assert "no Delta table" in cli("merge", "--staging-path", "photos", "--table", "ct").err
    assert sorted(Path().rglob("*")) == before


def test_other_peoples_files_in_staging_are_left(cli, log, staged):
    partition = data_files("stg")[0].parent
    write_foreign("stg/nested", keys(log.url, [1]))
    for path in ("stg/notes.txt", partition / "mine.parquet", "stg/_delta_log/README"):
        Path(path).write_text("mine")
    theirs = {
        p: data for p, data in contents("stg").items() if data == b"mine" or "nested" in p.parts
    }
    assert "other files" in cli("merge", "--staging-path", "stg").err
    assert contents("stg") == theirs
    assert "Nothing to merge" in cli("merge", "--staging-path", "stg").err


def test_dead_and_stray_files_go_with_the_staging_table(cli, staged):
    first = data_files("stg")[0]
    shutil.copy(first, first.with_name(first.name[:-24] + "0" * 16 + ".parquet"))
    DeltaTable("stg").delete("cert_index = 20")
    DeltaTable("stg").delete("cert_index = 21")
    DeltaTable("stg").create_checkpoint()
    cli("merge", "--staging-path", "stg")
    assert not Path("stg").exists()


def test_files_that_staging_only_links_to_are_not_deleted(cli, log, staged):
    partition = data_files("stg")[0].parent
    partition.rename("outside")
    partition.symlink_to(Path("outside").absolute())
    before = contents("outside")
    cli("merge", "--staging-path", "stg")
    assert "Nothing to merge" in cli("merge", "--staging-path", "stg").err
    assert contents("outside") == before
    assert_equals_log("ct", log)
