"""Sharing a table with certstream-server-rust, and taking over from it."""

import json
import re
import shlex
import time
from pathlib import Path

import pytest

from ctingest._ingest.plan.state_file import _is_truncated, follower_lock, live_indexes, updated
from ctingest._sink.metadata import FolderMetadataStore
from tests.support.commands import Result, contents, wait_until
from tests.support.tables import indexes, keys, stored, write_foreign


def write_state(log, index, idle):
    entry = {"current_index": index, "last_success": int(time.time() - idle)}
    Path("certstream_state.json").write_text(json.dumps({"logs": {log.url: entry}}))


def advised(text):
    return shlex.split(re.search("`ctingest (run .*?)`", text)[1])


def test_a_backfill_stays_below_what_the_service_has_committed(cli, log):
    write_foreign("ct-table", keys(log.url, range(10, 20)))
    write_state(log, 30, idle=60)
    assert "commits after it reads" in cli("run", "--from", 0, "--staging-path", "stg").err
    cli("merge", "--staging-path", "stg")
    write_foreign("ct-table", keys(log.url, range(20, 30)))
    assert indexes("ct-table") == list(range(30))


def test_a_sink_that_the_service_does_not_write_keeps_up_with_it(cli, log):
    for index in (10, 30):
        write_state(log, index, idle=60)
        assert "twice" not in cli("run", "--from", 0, "--sink", "jsonl:out").err
    assert len(Path("out").read_text().splitlines()) == 30


def test_every_beginning_of_a_state_file_counts_as_truncated():
    text = updated({}, {"https://log.example": {"current_index": 25}}, str).decode()
    assert [n for n in range(len(text)) if not _is_truncated(text[:n].strip())] == []


def test_an_idle_service_has_committed_all_that_it_read(cli, log):
    write_foreign("ct-table", keys(log.url, range(10, 20)))
    write_state(log, 30, idle=700)
    assert cli("gaps", "--from", 0, "--json").spans("gaps") == [(0, 10), (20, 30)]


def test_with_no_rows_in_main_the_run_goes_to_the_ceiling_with_a_warning(cli, log):
    write_state(log, 30, idle=60)
    result = cli("run", "--from", 0, "--json")
    assert result.json["written"] == 30
    assert "may be stored twice" in result.err


@pytest.fixture
def above(log):
    write_foreign("my table", keys(log.url, [*range(10), *range(30, 40)]))
    return "--table", "my table"


@pytest.mark.parametrize("command", ["gaps", "run"])
def test_gaps_above_the_ceiling_get_a_warning_whose_command_fills_them(cli, log, above, command):
    write_state(log, 10, idle=7200)
    result = cli(command, *above, "--json")
    assert (result.json["logs"][0]["stop"], result.json["logs"][0]["missing_above"]) == (10, 20)
    cli(*advised(result.err))
    assert indexes("my table") == list(range(40))
    assert "warning" not in cli("gaps", *above, "--check").err


@pytest.mark.parametrize(("idle", "code"), [(60, 0), (3000, 0), (4000, 1)])
def test_check_fails_on_them_once_the_service_has_stopped(cli, log, above, idle, code):
    write_state(log, 10, idle)
    assert "20 entries missing above" in cli("gaps", *above, "--check", code=code).err


def test_to_hides_them(cli, log, above):
    write_state(log, 10, idle=7200)
    assert "warning" not in cli("gaps", *above, "--check", "--to", 10).err


def test_follow_names_the_command_that_fills_the_gap_below_it(cli, spawn, log):
    write_foreign("ct", keys(log.url, range(10)))
    write_state(log, 10, idle=7200)
    log.size = 30
    follower = spawn("follow", "--table", "ct", "--poll", 0.05, "--commit-every", 0)
    warning = next(line for line in follower.stderr if "before following began" in line)
    assert "[10, 30): 20 entries" in warning
    log.size = 40
    wait_until(lambda: stored("ct") == 20)
    wait_until(lambda: list(Path("ct").glob("_ctingest/follower/[!.]*")))
    assert "20 entries missing above" in cli("gaps", "--table", "ct", "--check", code=1).err
    wait_until(lambda: cli(*advised(warning)) and stored("ct") == 40)
    follower.terminate()
    assert Result.of(follower).code == 0
    assert indexes("ct") == list(range(40))


@pytest.mark.parametrize(
    "text",
    [
        '{"ct.example.org/2027h1": 299}',
        '{"ct.example.org/2027h1": 2',
        '{"version": 2, "logs": {}}',
        '{"version": "1.5", "operators": [',
        "[1, 2]",
        '{"version": 1, "operators": [], // mine\n}',
        '{"logs": ["a", "b"],}',
        '{"logs": {}}\n{"logs": {}}\n',
        "table = 'ct'",
    ],
)
def test_follow_does_not_touch_a_file_of_another_format(cli, log, text):
    Path("other.json").write_text(text)
    before = contents()
    line = cli("follow", "--log", log.url, "--state-file", "other.json", code=2).line
    assert "other.json is not a valid state file" in line
    assert contents() == before


@pytest.mark.parametrize("positions", [(5, 9), (9, 5)])
def test_of_two_followers_the_lower_is_the_ceiling(tmp_path, positions):
    store, names = FolderMetadataStore(tmp_path), ("follower/a.json", "follower/b.json")
    for name, index in zip(names, positions, strict=True):
        store.write(name, json.dumps({"logs": {"log": {"current_index": index}}}).encode())
    with store.lock(follower_lock(names[0])), store.lock(follower_lock(names[1])):
        assert live_indexes(store) == {"log": 5}
