"""The example source, planner and merger. The example sink's tests are in tests/sinks."""

import random
import sqlite3
from contextlib import closing
from pathlib import Path

from tests.support.commands import ROOT
from tests.support.tables import keys, rows, write_foreign

EXAMPLES = ROOT / "examples"
SOURCE = ("--plugin", EXAMPLES / "names_source.py")
PLANNER = ("--plugin", EXAMPLES / "set_planner.py", "--no-plugin", "gaps")
SQLITE = ("--plugin", EXAMPLES / "ctingest-sqlite/ctingest_sqlite.py")
MERGER = (*SQLITE, "--plugin", EXAMPLES / "sqlite_merger.py", "--sink", "sqlite:main.db")


def test_the_source_is_resumed_staged_merged_and_searched(cli):
    Path("hosts").write_text("a.corp.test\nb.test\nc.corp")
    cli("run", *SOURCE, "--log", "hosts", "--from", 1)
    Path("hosts").write_text("a.corp.test\nb.test\nc.corp.test\n")
    cli("run", *SOURCE, "--from", 0, "--staging-path", "stg")
    assert cli("merge", *SOURCE, "--staging-path", "stg", "--json").merged == (2, 0)
    stored = [(row["cert_index"], *row["all_domains"]) for row in rows("ct-table")]
    assert stored == [(0, "a.corp.test"), (1, "b.test"), (2, "c.corp.test")]
    found = cli("search", *SOURCE, ".corp.test", "--format", "names").out
    assert found == "a.corp.test\nc.corp.test\n"


def test_the_source_names_a_file_that_it_cannot_read(cli):
    line = cli("run", *SOURCE, "--log", "absent", "--from", 0, code=1).line
    assert "absent" in line
    assert line.endswith("check --log")


def test_the_planner_finds_the_gaps_of_main_and_staging(cli, serve):
    log = serve(300)
    main, staged = (random.Random(seed).sample(range(300), 100) for seed in (0, 1))
    write_foreign("ct", keys(log.url, main))
    write_foreign("stg", keys(log.url, staged))
    command = ("gaps", "--table", "ct", "--staging-path", "stg", "--from", 10, "--json")
    gaps = cli(*command, *PLANNER).spans("gaps")
    missing = [index for start, stop in gaps for index in range(start, stop)]
    assert missing == sorted(set(range(10, 300)) - {*main, *staged})
    assert gaps == cli(*command).spans("gaps")


def indexes_in(path):
    with closing(sqlite3.connect(path)) as db:
        return [index for (index,) in db.execute("SELECT cert_index FROM entries ORDER BY 1")]


def test_the_merger_inserts_what_main_lacks_and_empties_staging(cli, log):
    cli("run", *MERGER, "--log", log.url, "--from", 0, "--to", 30, "--staging-path", "stg.db")
    cli("run", *MERGER, "--log", log.url, "--from", 20)
    result = cli("merge", *MERGER, "--staging-path", "stg.db", "--json")
    assert result.json == {"inserted": 20, "skipped": 10}
    assert (indexes_in("main.db"), indexes_in("stg.db")) == (list(range(40)), [])


def test_the_merger_refuses_to_merge_a_database_into_itself(cli):
    line = cli("merge", *MERGER, "--staging-path", "./main.db", code=2).line
    assert "staging is the main database" in line
