import os
import pty
import subprocess
import sys
import threading
from contextlib import suppress
from pathlib import Path

import pytest

import ctingest
from ctingest_demo.server import Reply
from tests.support.tables import keys, rows, write_foreign

HEAVY = {"trio", "httpx", "numpy", "pyarrow", "deltalake", "duckdb", "ibis", "rich", "cryptography"}


@pytest.mark.parametrize("words", [["--help"], ["run", "--help"], ["plugins"]])
def test_help_imports_no_heavy_library(words):
    script = f"import ctingest, sys; ctingest.main({words}); print(*sys.modules, file=sys.stderr)"
    result = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=True
    )
    loaded = set(result.stderr.split())
    assert "ctingest_ct_source.plugin" in loaded
    assert not loaded & HEAVY


def test_version(cli):
    assert cli("--version").out == f"ctingest {ctingest.__version__}\n"


@pytest.mark.parametrize(
    ("words", "says"),
    [
        (["gap"], "did you mean gaps?"),
        (["run", "--tabel", "x"], "did you mean --table?"),
        (["--table", "x", "run"], "flags go after the command"),
        (["run", "--from"], "expected one argument"),
        (["run", "--from", "0"], "name one with --log"),
        (["run", "--from", "1", "--last", "2"], "--from and --last"),
        (["run", "--table", ""], "--table is ''"),
        (["run", "--retry-for", "nan"], "a number of seconds"),
        (["merge", "--staging-path", "s", "--strategy", "x"], "auto or merge-into"),
        *((["run", "--from", bad], "a whole number") for bad in ("-1", "ten", "1.5", "9" * 19)),
    ],
)
def test_wrong_usage_is_one_line(cli, words, says):
    assert says in cli(*words, code=2).line
    assert not list(Path().iterdir())


def test_a_failure_under_json_is_still_one_object(cli):
    assert "--from" in cli("run", "--from", "x", "--json", code=2).json["error"]


def test_quiet_says_nothing_and_verbose_says_more(cli, log):
    failures = iter([Reply(status=500)])
    assert cli("run", "--log", log.url, "--from", 30, "-q").err == ""
    log.fault = lambda request, _: next(failures, None) if request.kind == "entries" else None
    assert "HTTP 500" in cli("run", "--from", 0, "-v").err


def test_text_from_a_table_cannot_drive_the_terminal(cli):
    write_foreign("ct-table", keys("https://log.example/\x1b[2J\n\u202e", [1, 3]))
    assert "https://log.example/\\x1b[2J\\n\\u202e [1, 4)" in cli("gaps").out


def test_a_closed_pipe_ends_quietly(spawn):
    write_foreign("ct-table", keys("https://log.example", range(0, 20_000, 2)))
    gaps = spawn("gaps")
    assert "9,999 gaps" in gaps.stdout.readline()
    gaps.stdout.close()
    assert (gaps.stderr.read(), gaps.wait()) == ("", 0)


def test_a_terminal_gets_a_bar(serve):
    log, is_drawn = serve(40, page_size=10), threading.Event()

    def hold_entries(request, _):
        if request.kind == "entries":
            is_drawn.wait(60)

    log.fault = hold_entries
    ours, theirs = pty.openpty()
    command = [sys.executable, "-m", "ctingest", "run", "--log", log.url, "--from", "0"]
    shown = b""
    with subprocess.Popen(command, stderr=theirs, env={**os.environ, "TERM": "xterm"}) as run:
        os.close(theirs)
        with open(ours, "rb", buffering=0) as screen, suppress(OSError):
            while chunk := screen.read(4096):
                shown += chunk
                if b" of 40" in shown:
                    is_drawn.set()
    assert run.returncode == 0
    assert "━" in shown.decode()
    assert " of 40" in shown.decode()


def test_a_distant_command_is_not_suggested(cli):
    assert "did you mean" not in cli("launch", code=2).line


def test_tables_fit_80_columns_and_keep_their_names_whole(cli, log, listed, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    catalog = ("--catalog", "sqlite:///catalog.db")
    cli("run", "--log", log.url, "--from", 0, *catalog)
    names = {name for row in rows("ct-table") for name in row["all_domains"][:5]}
    for words, whole in (
        (["--help"], ["reconcile"]),
        (["plugins"], ["postgresql"]),
        (["logs", *listed(log)], [log.url]),
        (["status"], [log.url]),
        (["catalog", "status", *catalog], [str(Path("ct-table").resolve())]),
        (["search", "*"], names),
    ):
        out = cli(*words).out
        too_long = [line for line in out.splitlines() if len(line) > 80 and len(line.split()) > 1]
        assert too_long == [], words
        assert [name for name in whole if name not in out] == [], words
