"""The formats that came with release 0.2 still open, and commands continue from them."""

import json
import shutil
from pathlib import Path

import pytest

from ctingest.notes import replica_id
from tests.released import scenario
from tests.released.scenario import EXPIRED, PAGED, SIZE
from tests.support.commands import contents
from tests.support.replicas import received
from tests.support.tables import indexes, rows


@pytest.fixture(autouse=True)
def stored(unpack):
    unpack(".")


def test_a_thin_table_keeps_its_columns_its_period_and_its_floors(cli, logs):
    run = ("run", "--table", "kept", "--from", 0, "--json")
    assert cli(*run).json["written"] == 2 * (SIZE - 30)
    status = cli("status", "--table", "kept", "--json").json
    assert (status["keep"], status["columns"][-1]) == (1040 * 7 * 86_400, "key_bits")
    assert [log["floor"] for log in status["logs"]] == [EXPIRED] * 2
    assert indexes("kept", PAGED) == list(range(EXPIRED, SIZE))


def test_a_thin_table_takes_the_columns_that_it_was_created_with(cli, logs):
    result = cli("run", "--table", "kept", "--from", 0, "--columns", "names,key_bits")
    assert "created without tbs_sha256, key_algorithm, issuer_organization, which" in result.err
    assert indexes("kept", PAGED) == list(range(EXPIRED, SIZE))


def test_a_summary_stands_for_the_commits_before_it(cli):
    """The first of them is made unreadable, so nothing but the summary can give its files."""
    Path(f"kept/_delta_log/{1:020}.json").write_text("not a commit")
    assert cli("gaps", "--table", "kept", "--json").json["logs"][0]["stop"] == 30


def test_an_index_is_used_and_continued(cli, logs):
    """It has no TBS hashes, so its rows are indexed once more."""
    search = ("search", rows("indexed")[5]["sha256"], "--table", "indexed", "--json")
    assert "index was not used" not in (found := cli(*search)).err
    assert found.json["results"] == cli(*search, "--no-index").json["results"] != []
    assert cli("index", "--table", "indexed", "--json").json["added"] == 2 * 20
    before = contents("indexed/_ctingest/index")
    assert cli("index", "--table", "indexed", "--json").json["added"] == 0
    assert contents("indexed/_ctingest/index") == before
    cli("run", "--table", "indexed", "--from", 0)
    assert cli("index", "--table", "indexed", "--json").json["added"] == 2 * (SIZE - 20)
    search = ("search", rows("indexed")[5]["all_domains"][0], "--table", "indexed", "--json")
    assert cli(*search).json["results"] == cli(*search, "--no-index").json["results"] != []


def test_an_alerts_file_sends_only_what_waited(cli):
    Path("hook").write_text('#!/bin/sh\necho "$ENTRY_INDEX" >> sent\n')
    Path("hook").chmod(0o755)
    watch = (*scenario.WATCHING.split(), "--json")
    assert cli(*watch, "--notify", "exec:hook").json["alerts"] == []
    assert sorted(Path("sent").read_text().split()) == ["10", "11"]
    for flag, expected in (("--list", [5, 6, 7, 10, 11]), ("--silenced", [8, 9])):
        assert sorted(a["cert_index"] for a in cli(*watch, flag).json["alerts"]) == expected


def test_a_replica_is_sent_the_repair_that_it_lacked_and_nothing_else(cli, logs):
    """Its record is named for its absolute path, which here is the test's own."""
    old, new = (
        replica_id(f"jsonl:{Path('folder.txt').read_text()}/replica.jsonl"),
        replica_id("jsonl:replica.jsonl"),
    )
    for path in Path("repaired/_ctingest").glob(f"re*/{old}*"):
        shutil.move(path, path.with_name(path.name.replace(old, new)))
    assert cli("replicas", "--table", "repaired", "--json").json["replicas"][0]["lag"] == 1
    cli("run", "--table", "repaired", "--also", "jsonl:replica.jsonl")
    assert [row["sha256"] for row in received("replica.jsonl")[10:]] == [
        rows("repaired")[7]["sha256"]
    ]


def test_cursors_go_on_where_they_were():
    cursors = json.loads(Path("cursors.json").read_text())
    with scenario.serving("--table indexed --feed-window 5000w", {}) as http:
        for route in scenario.PAGED_ROUTES:
            whole = http.get(f"{route}&limit=500").json()["results"]
            rest = http.get(f"{route}&limit=500&cursor={cursors[route]}").json()["results"]
            assert rest == whole[5:] != []
        expected = http.get("/latest.json").json()["messages"][-2]["data"]
        with http.stream("GET", "/sse", params={"cursor": cursors["feed"]}) as reply:
            line = next(line for line in reply.iter_lines() if line.startswith("data:"))
        assert json.loads(line[5:])["data"] == expected
