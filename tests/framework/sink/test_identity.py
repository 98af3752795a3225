"""Finding a sink's ledger from any folder, and showing its URL."""

import os
import shutil
from pathlib import Path

import pytest

from ctingest_sinks.jsonl import FileSink

WEBHOOK = """
    import os

    class Sink:
        def __init__(self, url):
            self.url = url

        def identity(self):
            return self.url.rpartition("/")[0]

        def display_name(self):
            return self.identity() + "/TOKEN"

        def write(self, batch):
            if "FAIL" in os.environ:
                raise OSError("404 for " + self.url.removeprefix("hook:"))

    @ctingest.hookimpl
    def ctingest_sink(url):
        return Sink(url) if url.startswith("hook:") else None
"""


@pytest.fixture
def export(cli, log, fill, monkeypatch):
    fill(log, "ct", (0, 40))
    top = Path.cwd()

    def run(folder, sink, *flags):
        (top / folder).mkdir(exist_ok=True)
        monkeypatch.chdir(top / folder)
        return cli("export", "--table", top / "ct", "--sink", sink, "--json", *flags).json[
            "written"
        ]

    return run


def test_one_file_from_two_folders_gets_each_row_once(export):
    assert export("a", f"jsonl:{os.getcwd()}/out", "--to", 10) == 10
    assert export("b", "jsonl:../out", "--to", 20) == 10
    assert export(".", "jsonl:./out") == 20
    assert len(Path("out").read_text().splitlines()) == 40


def test_one_name_in_two_folders_is_two_files(export):
    assert export("a", "jsonl:out") == export("b", "jsonl:out") == 40


def test_a_ledger_moves_with_its_files_folder(export):
    export(".", "jsonl:a/out", "--to", 10)
    shutil.move("a", "b")
    assert export(".", "jsonl:b/out") == 30


@pytest.mark.parametrize("match", [(), ("--match", "*")])
def test_a_ledger_that_was_kept_by_url_is_taken_over(export, match):
    sink = f"jsonl:{os.getcwd()}/data/out"
    with pytest.MonkeyPatch.context() as patch:
        patch.delattr(FileSink, "identity")
        assert export("a", sink, "--to", 10, *match) == 10
        assert list(Path(".ctingest").iterdir())
    assert export("a", sink, "--to", 10, *match) == 0
    assert export("b", sink, "--to", 10, *match) == 0


def test_a_plugins_identity_outlasts_its_token_and_the_folder(export, install):
    install("hook", WEBHOOK)
    assert export("a", "hook:https://host/first-token", "--to", 10) == 10
    assert export("b", "hook:https://host/second-token") == 30


def test_a_token_in_a_path_is_not_shown(cli, log, install, monkeypatch):
    install("hook", WEBHOOK)
    monkeypatch.setenv("FAIL", "1")
    sink = "hook:https://host/very-secret-token"
    result = cli("run", "--log", log.url, "--from", 0, "--sink", sink, "-v", "--json", code=1)
    assert "into hook:https://host/TOKEN" in result.err
    assert "404 for https://host/***" in result.err
    assert "very-secret" not in result.out + result.err


def test_a_whole_last_row_without_its_newline_is_kept(export):
    export(".", "jsonl:out", "--to", 10)
    os.truncate("out", os.path.getsize("out") - 1)
    export(".", "jsonl:out")
    assert len(Path("out").read_text().splitlines()) == 40


def test_a_named_ledger_knows_a_file_under_any_spelling(export):
    ledger = ("--ledger", Path.cwd() / "ledger")
    assert export(".", "jsonl:out", *ledger) == 40
    assert export("a", "jsonl:../out", *ledger) == 0
    Path("out").write_text("another file\n")
    assert export("a", "jsonl:out", *ledger) == 40


def test_a_file_with_rows_and_no_ledger_gets_a_warning(cli, export):
    export(".", "jsonl:out")
    shutil.rmtree(".ctingest")
    assert "may be sent again" in cli("export", "--table", "ct", "--sink", "jsonl:out").err
