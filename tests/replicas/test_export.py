import base64
import json
import shutil
from pathlib import Path

import pytest

from tests.support.commands import Result, asked, wait_until
from tests.support.tables import keys, rows, write_foreign


def sent(path="out"):
    return [json.loads(line) for line in Path(path).read_text().splitlines()]


def sent_indexes(path="out"):
    return sorted(row["cert_index"] for row in sent(path))


def test_export_sends_just_what_the_sink_lacks_of_the_table(cli, filled):
    log = filled(40, (0, 10), (20, 30))
    export = ("export", "--table", "ct", "--sink", "jsonl:out", "--json")
    assert cli(*export, "--to", 5).json["written"] == 5
    result = cli(*export)
    assert (result.json["planned"], result.json["written"], result.json["missing"]) == (15, 15, [])
    assert "Resuming from the ledger .ctingest/" in result.err
    assert cli(*export).json["planned"] == 0
    assert sent_indexes() == [*range(10), *range(20, 30)]
    assert not log.requests
    cli("export", "--table", "ct", "--sink", "delta:copy")
    assert rows("copy") == rows("ct")


def test_a_foreign_table_is_exported_in_the_sources_terms(cli):
    write_foreign("ct-table", keys("https://CT.example/", [1, 1, 2]), base64_der=True)
    write_foreign("ct-table", keys("https://ct.example", [2, 3]), base64_der=True)
    cli("export", "--sink", "jsonl:out")
    assert sent_indexes() == [1, 2, 3]
    assert {(r["source_url"], base64.b64decode(r["as_der"])) for r in sent()} == {
        ("https://ct.example", b"der")
    }


@pytest.mark.parametrize("command", ["run", "export"])
def test_columns_and_match_thin_what_a_sink_receives(cli, filled, command):
    log = filled(40)
    Path("ct").rename("ct-table")
    flags = (
        command,
        "--log",
        log.url,
        "--from",
        0,
        "--sink",
        "jsonl:out",
        "--columns",
        "SHA256, seen",
        "--json",
    )

    def having(prefix):
        return [
            r["cert_index"]
            for r in rows("ct-table")
            if any(n.startswith(prefix) for n in r["all_domains"])
        ]

    assert cli(*flags, "--match", "birch*").json["written"] == len(having("birch")) > 0
    assert cli(*flags, "--match", "BIRCH*").json["planned"] == 0
    assert cli(*flags, "--match", "cedar*").json["planned"] == 40
    assert sent_indexes() == sorted(having("birch") + having("cedar"))
    assert {tuple(row) for row in sent()} == {("cert_index", "seen", "source_url", "sha256")}


def test_with_match_even_a_sink_with_coverage_goes_by_the_ledger(cli, log):
    flags = ("run", "--log", log.url, "--from", 0, "--sink", "delta:few", "--match", "birch*")
    for _ in range(2):
        cli(*flags)
    assert asked(log) == list(range(40))
    assert 0 < (matching := len(rows("few"))) < 40
    shutil.rmtree("few")
    cli(*flags)
    assert len(rows("few")) == matching


def test_a_pattern_that_has_matched_nothing_yet_keeps_its_progress(cli, log):
    for _ in range(2):
        cli("run", "--log", log.url, "--from", 0, "--sink", "jsonl:out", "--match", "none.test")
    assert asked(log) == list(range(40))


def test_follow_thins_too(spawn, log):
    flags = (
        "--sink",
        "jsonl:out",
        "--columns",
        "all_domains",
        "--match",
        "birch*",
        "--commit-every",
        0,
    )
    follower = spawn("follow", "--log", log.url, "--from", 0, *flags)
    wait_until(Path("out").exists)
    follower.terminate()
    assert Result.of(follower).code == 0
    assert all(len(row) == 3 and row["all_domains"][0].startswith("birch") for row in sent())


@pytest.mark.parametrize(
    ("words", "says"),
    [
        (["export"], "--sink URL"),
        (["run", "--match", "a"], "to what a --sink receives"),
        (["run", "--sink", "jsonl:x", "--columns", "sha265"], "did you mean sha256?"),
        (["run", "--sink", "jsonl:x", "--match", "."], "is not a pattern"),
    ],
)
def test_wrong_usage_is_one_line(cli, words, says):
    assert says in cli(*words, code=2).line


def test_a_bare_word_as_a_filter_gets_a_warning(cli, log):
    result = cli("run", "--log", log.url, "--from", 0, "--sink", "jsonl:x", "--match", "fabrikam")
    assert "for a part of one, write *fabrikam*" in result.err
