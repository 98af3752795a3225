"""`--keep`."""

import os
import shutil
import signal
from pathlib import Path

import pytest

import ctingest
from ctingest_delta_sink.maintenance import old_rows
from ctingest_delta_sink.txlog.delta_log import DeltaLog
from ctingest_retention import floors
from tests.delta_sink.forking import forking
from tests.support.aged import aged
from tests.support.commands import Result, asked, contents, wait_until
from tests.support.replicas import FLAKY, received_indexes
from tests.support.shared import store_spans
from tests.support.tables import data_files, delta, indexes, keys, open_table, stored, write_foreign

TABLE = "ct-table"


def start_log(serve):
    """With `--keep 30d`, entries 30 on are kept."""
    return serve(aged((10, 100), (10, 60), (10, 30.1), (10, 29.9), (10, 1)), page_size=16)


@pytest.fixture
def log(serve):
    return start_log(serve)


@pytest.fixture
def kept(shared):
    def build(serve):
        store_spans(log := start_log(serve), TABLE, (0, 50))
        ctingest.Client().optimize(keep="30d")
        return log

    return shared(build)


def floor(cli, *flags):
    (found,) = cli("gaps", "--json", *flags).json["logs"]
    return found["floor"]


@pytest.mark.parametrize("where", ["disk", "s3", "sqlite", "duckdb"])
def test_old_rows_go_in_the_commit_that_records_them(cli, log, fill, request, monkeypatch, where):
    table = f"{request.getfixturevalue('s3')}/ct" if where == "s3" else TABLE
    if where in ("sqlite", "duckdb"):
        monkeypatch.setenv("CTINGEST_CATALOG", f"{where}:///catalog.db")
    monkeypatch.setenv("CTINGEST_TABLE", table)
    fill(log, table, (0, 50))
    before = delta(table).version()
    result = cli("optimize", "--keep", "30d", "--vacuum", "--retention", 0, "--json")
    assert (result.json["deleted"], result.spans("given_up")) == (30, [(0, 30)])
    assert indexes(table) == list(range(30, 50))
    (after := delta(table)).load_as_version(before + 1)
    assert '"index":30' in after.metadata().configuration["ctingest.floors"]
    assert sum(after.get_add_actions().column("num_records").to_pylist()) == 20
    assert cli("verify", "--deep", "--json").json["verified"] == 20
    cli("gaps", "--check", "--from", 0)


def test_whole_files_are_removed_unread(cli, serve, fill, monkeypatch):
    monkeypatch.setattr(floors, "_WINDOW", 10)
    fill(serve(aged((10, 100), (10, 1))), TABLE, (0, 20))
    old, new = data_files(TABLE)
    old.write_bytes(bytes(old.stat().st_size))
    cli("optimize", "--keep", "30d", "--vacuum", "--retention", 0)
    assert data_files(TABLE) == [new]


def test_a_dry_run_shows_what_would_go_and_changes_nothing(cli, log, fill):
    fill(log, TABLE, (0, 25), (25, 50))
    before = contents()
    result = cli("optimize", "--keep", "30d", "--vacuum", "--retention", 0, "--dry-run")
    assert "--keep 30d would delete 30 rows" in result.out
    assert "[0, 30)" in result.out
    assert contents() == before


def test_the_table_remembers_the_period_until_it_is_lifted(cli, log, fill):
    fill(log, TABLE, (0, 10))
    cli("optimize", "--keep", "30d")
    fill(log, TABLE, (10, 25))
    assert cli("optimize", "--json").json["deleted"] == 15
    fill(log, TABLE, (25, 50))
    cli("optimize", "--keep", "Forever")
    cli("optimize")
    assert indexes(TABLE) == list(range(25, 50))


@pytest.mark.parametrize("start", [(), ("--from", 0), ("--last", 45), ("--since", "200d")])
def test_run_does_not_fetch_what_was_given_up(cli, kept, start):
    assert cli("run", "--log", kept.url, *start, "--json").json["planned"] == 0
    assert stored(TABLE) == 20


def test_follow_does_not_fetch_what_was_given_up(spawn, log, fill, cli):
    fill(log, TABLE, (0, 45))
    cli("optimize", "--keep", "30d")
    follower = spawn("follow", "--from", 0, "--commit-every", 0)
    wait_until(lambda: stored(TABLE) == 20)
    follower.terminate()
    assert "missing" not in Result.of(follower).err
    assert set(asked(log)) == set(range(45, 50))


@pytest.mark.parametrize("how", ["auto", "merge-into", "catalog"])
def test_a_merge_skips_staged_rows_that_were_given_up(cli, log, fill, monkeypatch, how):
    if how == "catalog":
        monkeypatch.setenv("CTINGEST_CATALOG", "sqlite:///catalog.db")
    fill(log, "stg", (0, 50))
    fill(log, TABLE, (0, 30))
    cli("optimize", "--keep", "30d")
    merge = ("merge", "--staging-path", "stg", "--table", TABLE, "--json")
    assert cli(*merge, "--dry-run").json == {"inserted": 20, "skipped": 30}
    assert cli(*merge, "--strategy", how.replace("catalog", "auto")).merged == (20, 30)
    assert indexes(TABLE) == list(range(30, 50))
    assert not Path("stg").exists()


def test_status_gaps_and_search_say_where_the_kept_range_starts(cli, kept):
    for command in (("status",), ("gaps",), ("search", ".example")):
        result = cli(*command)
        assert "kept from 30 on" in result.out + result.err
        assert [log["floor"] for log in cli(*command, "--json").json["logs"]] == [30]
    assert cli("status", "--json").json["keep"] == 30 * 86_400


def test_a_hole_just_before_the_period_stays_a_gap(cli, log, fill):
    fill(log, TABLE, (3, 8), (12, 22), (26, 50))
    cli("optimize", "--keep", "30d")
    assert floor(cli) == 22
    assert cli("gaps", "--json").spans("gaps") == [(22, 26)]
    assert cli("status", "--json").json["logs"][0]["missing"] == 4
    assert not cli("search", ".example", "--json").json["complete"]


def test_a_logs_own_merge_delay_applies(cli, log, listed):
    for start, stop in ((0, 22), (26, 50)):
        cli("run", "--log", log.url, *listed(log), "--from", start, "--to", stop)
    cli("optimize", "--keep", "30d")
    assert floor(cli) == 30


def test_timestamps_out_of_order_leave_no_hole(cli, serve, fill):
    fill(serve(aged((5, 40), (1, 29.8), (5, 30.2), (5, 2))), TABLE, (0, 16))
    cli("optimize", "--keep", "30d")
    assert indexes(TABLE) == list(range(5, 16))


def test_an_absurd_timestamp_does_not_pin_the_floor(cli, serve, fill):
    fill(serve(aged((5, 40), (1, -(10**7)), (5, 40), (2, 2), (1, 10**6), (2, 2))), TABLE, (0, 16))
    cli("optimize", "--keep", "30d")
    assert indexes(TABLE) == list(range(11, 16))


def test_a_log_whose_rows_are_all_given_up_is_still_known(cli, log, fill):
    fill(log, TABLE, (0, 20))
    cli("optimize", "--keep", "30d")
    (status,) = cli("status", "--json").json["logs"]
    assert (status["floor"], status["stored"], status["lag"]) == (20, 0, 30)
    assert cli("search", ".example", "--json").json["results"] == []
    assert "given up every row" in cli("verify").err
    assert cli("run", "--from", 0, "--json").json["written"] == 30


@pytest.mark.parametrize("staging", [(), ("--staging-path", "stg")])
def test_a_log_with_no_rows_starts_at_the_edge_of_the_period(cli, kept, serve, staging):
    other = serve(aged((20, 90), (5, 30.5), (10, 3)))
    assert cli("gaps", "--log", other.url, "--from", 0, "--json").spans("gaps") == [(20, 35)]
    assert cli("run", "--log", other.url, "--from", 0, *staging, "--json").json["written"] == 15
    if staging:
        cli("merge", *staging)
    assert floor(cli, "--log", other.url) == 20


def test_it_starts_there_with_no_flag_too(cli, kept, serve, spawn):
    one, other = (serve(aged((20, 90), (5, 30.5), (10, 3))) for _ in range(2))
    assert cli("run", "--log", one.url, "--json").json["written"] == 15
    follower = spawn("follow", "--log", other.url, "--commit-every", 0)
    wait_until(lambda: 34 in indexes(TABLE, other.url))
    follower.terminate()
    assert min(indexes(TABLE, other.url)) >= 20
    assert set(range(25, 35)) <= set(indexes(TABLE, other.url))


def test_a_longer_period_does_not_bring_old_staged_rows_back(cli, kept, fill):
    fill(kept, "stg", (0, 5))
    cli("optimize", "--keep", "31d")
    assert cli("merge", "--staging-path", "stg", "--table", TABLE, "--json").merged == (0, 5)
    assert floor(cli) == 30


def test_a_dry_run_by_variable_counts_only_where_rows_are_at_stake(cli, log, fill, monkeypatch):
    fill(log, TABLE, (0, 5), (5, 50))
    monkeypatch.setenv("CTINGEST_DRY_RUN", "1")
    assert cli("optimize", "--json").json["removed"] == 2
    cli("optimize", "--keep", "30d")
    assert stored(TABLE) == 50


@pytest.mark.parametrize("staging", [(), ("--staging-path", "stg")])
@pytest.mark.parametrize(
    ("keep", "start", "new"), [("70d", 0, 10), ("70d", 15, 15), ("forever", 0, 0)]
)
def test_a_longer_period_lets_run_lower_the_floor(cli, kept, staging, keep, start, new):
    cli("optimize", "--keep", keep)
    assert (floor(cli), cli("run", "--json").json["planned"]) == (30, 0)
    cli("run", "--from", start, *staging)
    if staging:
        cli("merge", *staging)
    assert (floor(cli), indexes(TABLE)) == (new, list(range(new, 50)))


def test_follow_applies_the_period_as_time_passes(spawn, serve, cli):
    log = serve(aged((10, 100), (10, 0), (10, -1)))
    follower = spawn("follow", "--log", log.url, "--from", 0, "--commit-every", 0, "--keep", "4s")
    wait_until(lambda: stored(TABLE) and indexes(TABLE) == list(range(20, 30)))
    follower.terminate()
    assert Result.of(follower).code == 0
    assert floor(cli) == 20


def test_a_follower_waits_until_half_of_a_large_file_can_go(cli, serve, monkeypatch):
    monkeypatch.setattr(old_rows, "_SMALL_BYTES", 0)
    log = serve(aged((10, 100), (20, 50)))
    cli("run", "--log", log.url, "--from", 0)
    table = open_table(TABLE)
    assert [old_rows.round_floors(table, {log.url: n})[log.url] for n in (4, 5, 19, 20)] == [
        0,
        5,
        10,
        20,
    ]


@pytest.mark.parametrize("value", ["90", "0", "0d", "3m", "-1d", "never", "1.2.3d"])
def test_a_value_that_could_be_misread_is_refused(cli, value):
    assert "such as 90" in cli("optimize", f"--keep={value}", code=2).line


def test_only_the_flag_sets_it(cli, log, fill, monkeypatch):
    fill(log, TABLE, (0, 50))
    monkeypatch.setenv("CTINGEST_KEEP", "1d")
    assert "CTINGEST_KEEP cannot set --keep" in cli("optimize").err
    monkeypatch.delenv("CTINGEST_KEEP")
    for text in ('keep = "1d"', '[optimize]\nkeep = "1d"'):
        Path("ctingest.toml").write_text(text)
        assert "cannot set --keep" in cli("optimize", code=2).line
    assert stored(TABLE) == 50
    os.remove("ctingest.toml")
    assert ctingest.Client().optimize(keep="30d").deleted == 30


@pytest.mark.parametrize("flags", [("--staging-path", "stg"), ("--sink", "jsonl:out")])
def test_it_is_refused_where_it_cannot_apply(cli, log, flags):
    assert "--keep" in cli("follow", "--log", log.url, "--keep", "1d", *flags, code=2).line


def test_another_programs_table_stays_theirs(cli):
    write_foreign(TABLE, keys("https://ct.example", range(9)))
    assert cli("optimize", "--keep", "1s", "--json").json["deleted"] == 9
    assert not open_table(TABLE).is_ours


def test_a_new_floor_is_seen_without_listing_the_table(cli, kept, monkeypatch):
    saved = contents(f"{TABLE}/_ctingest/summary")
    cli("optimize", "--keep", "10d")
    for path, data in saved.items():
        path.write_bytes(data)
    monkeypatch.delattr(DeltaLog, "listing")
    assert floor(cli) == 40


@pytest.fixture
def lagging(cli, log, install):
    install("flaky", FLAKY)
    run = ("run", "--log", log.url, "--from", 0, "--also", "flaky:out", "--retry-for", 0)
    cli(*run, "--to", 15)
    Path("out.down").touch()
    cli(*run, code=1)


def test_what_a_replica_lacks_is_spared_until_it_has_it(cli, lagging):
    assert "flaky:out lacks 15 rows older" in cli("optimize", "--keep", "30d").err
    assert indexes(TABLE) == list(range(15, 50))
    Path("out.down").unlink()
    cli("run", "--also", "flaky:out")
    assert "warning" not in cli("optimize").err
    assert (stored(TABLE), received_indexes("out")) == (20, list(range(50)))


def test_a_replica_that_is_removed_or_forced_is_not_spared(cli, lagging, monkeypatch):
    monkeypatch.setenv("CTINGEST_FORCE", "true")
    assert cli("optimize", "--keep", "30d", "--dry-run", "--json").json["deleted"] == 15
    assert cli("optimize", "--keep", "30d", "--dry-run", "--force", "--json").json["deleted"] == 30
    cli("replicas", "--remove", "flaky:out")
    assert cli("optimize", "--keep", "30d", "--json").json["deleted"] == 30


def test_a_follower_deletes_soon_after_its_replica_has_caught_up(spawn, lagging):
    follower = spawn("follow", "--keep", "30d", "--also", "flaky:out")
    wait_until(lambda: stored(TABLE) == 35)
    Path("out.down").unlink()
    wait_until(lambda: stored(TABLE) == 20)
    follower.terminate()
    assert received_indexes("out") == list(range(50))


def test_a_follower_deletes_from_a_filtered_table_that_was_made_again(cli, serve, spawn):
    flags = ("--log", serve(aged((20, 0))).url, "--from", 0, "--sink", "delta:f", "--match", "*")
    cli("run", *flags)
    shutil.rmtree("f")
    spawn("follow", *flags, "--keep", "2s", "--commit-every", 0)
    wait_until(lambda: Path("f/_delta_log").exists() and data_files("f"))
    wait_until(lambda: any(log.floor == 20 for log in ctingest.Client(table="f").status().logs))
    assert stored("f") == 0


KILLER = """
import itertools, os
from ctingest_delta_sink.storage.local import LocalStore

def kill_at(step):
    calls = itertools.count()

    def killing(real):
        def call(*args):
            if next(calls) == step:
                os.kill(os.getpid(), 9)
            return real(*args)
        return call

    for name in ("put", "create", "publish", "delete"):
        setattr(LocalStore, name, killing(getattr(LocalStore, name)))
"""


def test_a_kill_at_any_step_leaves_the_rows_and_the_floor_in_agreement(cli, log):
    cli("run", "--log", log.url, "--from", 0, "--columns", "seen", "--table", "before")
    outcomes = set()
    with forking(KILLER) as run_killed:
        for step in range(99):
            table = ("--table", shutil.copytree("before", f"ct{step}"))
            optimize = ("optimize", "--keep", "30d", "--vacuum", "--retention", 0, *table)
            code = run_killed(step, *optimize)
            outcomes.add(start := floor(cli, "--check", *table))
            assert indexes(table[1]) == list(range(start, 50))
            if code != -signal.SIGKILL:
                break
    assert (code, outcomes) == (0, {0, 30})
