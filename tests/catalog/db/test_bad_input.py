import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import duckdb
import pytest

from tests.support.commands import contents, free_port

HOLD = "import duckdb, sys; db = duckdb.connect('cat'); print(flush=True); sys.stdin.read()"


@pytest.mark.parametrize(
    "url",
    [
        "mysql://me:hunter/2@host/db",
        "postgresql:/me:hunter2@host/db",
        "postgresql://me:hunter/2@127.0.0.1:1/db",
        "postgresql://127.0.0.1:1/db?password=a&hunter",
        "cat.db",
        "sqlite://cat",
        "sqlite:///:memory:",
        "duckdb:///c?x=1",
    ],
)
def test_a_url_that_names_no_catalog(cli, url):
    line = cli("gaps", "--catalog", url, code=2).line
    assert "catalog" in line
    assert "hunter" not in line


def test_a_server_that_is_down_or_refuses_us(cli, postgres):
    down = f"postgresql+psycopg://me:hunter2@127.0.0.1:{free_port()}/db"
    for url in (down, postgres.replace("pw-that", "hunter2"), postgres + "x"):
        result = cli("catalog", "status", "--catalog", url, "--json", code=1)
        assert "cannot connect" in result.line
        assert not any(word in result.out + result.err for word in ("hunter2", "must-not-show"))


def test_the_password_is_stored_nowhere(cli, postgres, log):
    cli("run", "--log", log.url, "--from", 0, "--catalog", postgres, "-v")
    assert not any(b"must-not-show" in data for data in contents().values())


def test_a_missing_driver_names_the_extra(cli, monkeypatch):
    monkeypatch.setitem(sys.modules, "psycopg", None)
    monkeypatch.delitem(sys.modules, "ctingest_catalog.db.postgres", raising=False)
    assert "`postgres` extra" in cli("gaps", "--catalog", "postgresql://127.0.0.1/db", code=2).line


@pytest.mark.parametrize("engine", ["sqlite", "duckdb"])
def test_a_file_that_is_not_our_catalog_is_left_as_it_is(cli, log, engine):
    Path("a.csv").write_text("a,b\n" * 99)
    for name, module in (("sqlite", sqlite3), ("duckdb", duckdb)):
        with closing(module.connect(f"theirs.{name}")) as db:
            db.execute("CREATE TABLE mine (x INTEGER)")
    before = contents()
    for file in before:
        run = ("run", "--log", log.url, "--from", 0, "--catalog", f"{engine}:///{file}")
        assert "not a ctingest catalog" in cli(*run, code=1).line
    assert contents().items() >= before.items()
    assert not Path("ct-table").exists()


def test_a_catalog_from_a_newer_release(cli, catalog, fill, log):
    fill(log, "ct", (0, 1))
    catalog.sql("UPDATE dl_catalog SET schema_version = 2")
    assert "upgrade ctingest" in cli("gaps", "--table", "ct", code=1).line


def test_a_locked_database(cli, catalog, fill, log):
    fill(log, "ct", (0, 1))
    lock_timeout = "options=-clock_timeout%3D50" if catalog.url[0] == "p" else "timeout=0.05"
    with catalog.open() as db, db.writing():
        db.rows("UPDATE dl_tables SET version = version")
        run = ("run", "--from", 0, "--table", "ct", "--catalog", f"{catalog.url}?{lock_timeout}")
        assert "locked" in cli(*run, code=1).err.splitlines()[-1]


def test_a_duckdb_file_that_another_program_has_open(cli):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", HOLD], **pipes) as holder:
        holder.stdout.readline()
        assert "locked" in cli("gaps", "--catalog", "duckdb:///cat?timeout=0.05", code=1).line


def test_looking_creates_nothing(cli, sqlite):
    cli("gaps")
    assert "no catalog at" in cli("catalog", "status", code=1).line
    assert "no Delta table" in cli("catalog", "import", code=1).line
    with sqlite.left_out():
        assert "--catalog URL" in cli("catalog", "status", code=2).line
    assert "did you mean status" in cli("catalog", "stats", code=2).line
    assert "reconcile" in cli("catalog").out
    assert not list(Path().iterdir())


def test_an_old_sqlite_is_named(cli, sqlite, monkeypatch):
    monkeypatch.setattr("sqlite3.sqlite_version_info", (3, 34, 1))
    assert "needs SQLite 3.35" in cli("gaps", code=1).line
