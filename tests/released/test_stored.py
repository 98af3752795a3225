"""What each release stored still opens, and commands continue from it."""

import json
import os
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import duckdb
import pytest

from ctingest_demo.certificates import make_entries
from ctingest_demo.tree import Tree
from tests.released import scenario
from tests.released.scenario import SIZE
from tests.support.commands import asked, contents
from tests.support.tables import assert_equals_log, indexes

LIST = scenario.LIST.split()


@pytest.fixture(params=["0.1", "0.2"])
def release(request):
    return request.param


@pytest.fixture(autouse=True)
def stored(unpack):
    unpack(".")


def sent(path):
    return sorted(json.loads(line)["cert_index"] for line in Path(path).read_text().splitlines())


def test_a_table_is_read_and_proved(cli, logs):
    assert cli("gaps", "--table", "ct", "--json").spans("gaps") == [(15, 20)] * 2
    assert len(cli("search", "*", "--table", "ct", "--json").json["results"]) == 40
    result = cli("verify", "--table", "ct", "--deep", "--verify", "strict", "--json")
    assert result.json["verified"] == 40


def test_a_staging_table_is_continued_and_merged(cli, logs, strategy):
    pair = ("--table", "ct", "--staging-path", "stg")
    assert cli("run", *pair, "--from", 0, "--json").json["written"] == 2 * (2 + 15)
    assert cli("merge", *pair, "--strategy", strategy, "--json").json["inserted"] == 2 * 20
    cli("optimize", "--table", "ct", "--vacuum", "--retention", 0)
    for log in logs:
        assert_equals_log("ct", log)


def test_a_kept_head_still_exposes_a_log_that_rewrites_its_history(cli, logs):
    paged = logs[0]
    paged.tree = Tree(entry.leaf for entry in make_entries(SIZE, seed=1))
    result = cli("run", "--log", paged.url, "--from", 0, "--table", "ct", "--json", code=1)
    assert "cannot both be true" in result.json["error"]


def test_a_ledger_is_continued(cli, logs):
    cli("run", "--from", 0, "--sink", "jsonl:all.jsonl")
    assert asked(logs[0]) == list(range(10, SIZE))
    assert sent("all.jsonl") == list(range(SIZE))


def test_the_ledger_of_a_pattern_is_continued(cli, logs):
    cli("run", "--from", 0, "--sink", "jsonl:some.jsonl", "--match", "*a*")
    assert asked(logs[0]) == list(range(20, SIZE))


def test_a_follower_continues_from_where_it_began_under_the_same_state_file(logs):
    (state,) = Path("live/_ctingest/follower").iterdir()
    words = scenario.FOLLOWING.replace("--from 5", "--from 0")
    scenario.follow_until(words, {}, 2 * (SIZE - 20))
    assert list(Path("live/_ctingest/follower").iterdir()) == [state]
    for log in logs:
        assert indexes("live", log.url) == list(range(5, SIZE))
        for path in (state, Path("live.json")):
            assert json.loads(path.read_text())["logs"][log.url]["current_index"] == SIZE


@pytest.fixture(params=[sqlite3, duckdb], ids=["sqlite", "duckdb"])
def engine(request, monkeypatch):
    """The catalog knows tables by their absolute paths, which here are the test's own."""
    name = request.param.__name__.removesuffix("3")
    folders = [Path("folder.txt").read_text(), os.getcwd()]
    with closing(request.param.connect(f"{name}.db")) as db:
        db.execute("UPDATE dl_tables SET location = replace(location, ?, ?)", folders)
        db.commit()
    monkeypatch.setenv("CTINGEST_CATALOG", f"{name}:///{name}.db")
    return name


def test_a_catalog_is_continued(cli, logs, engine):
    table = ("--table", f"in-{engine}")
    assert cli("merge", *table, "--staging-path", f"stg-{engine}", "--json").json["inserted"] == 5
    assert cli("run", *table, "--from", 0, "--json").json["written"] == SIZE - 15
    cli("catalog", "verify")
    assert_equals_log(table[1], logs[0])


def test_a_catalog_rebuilds_the_bytes_that_the_release_mirrored(cli, engine):
    before = contents(folder := f"in-{engine}/_delta_log")
    shutil.rmtree(folder)
    cli("catalog", "reconcile", "--rebuild")
    assert contents(folder) == before


def test_the_mark_of_a_catalog_still_refuses_other_writers(cli, logs):
    assert "--catalog" in cli("run", "--from", 0, "--table", "in-sqlite", code=2).line
