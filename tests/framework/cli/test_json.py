"""Under `--json`, standard output is one object, however the command ends."""

import json
import signal
import threading
from pathlib import Path

import pytest

import ctingest
from ctingest_demo.server import Reply
from tests.support.commands import Result

FAILING = """
    import sys

    def items(failure):
        yield from range(3)
        raise failure

    @ctingest.hookimpl
    def ctingest_commands():
        def fail():
            raise ctingest.Error("too late", remedy="try again")

        def close():
            print("closed", file=sys.stderr)

        reports = {
            "fine": {"data": {"a": iter([1])}},
            "midway": {"data": {"complete": True, "a": items(OSError(5, "no disk")), "b": 1}},
            "known": {"data": {"complete": True, "a": iter([])}, "failure": "it failed"},
            "after": {"data": {"a": 1}, "on_output": fail},
        }
        return [
            ctingest.Command(name, "", lambda _, each=each: ctingest.Report(**each, close=close))
            for name, each in reports.items()
        ]
"""
LATE_FAILURE = "SELECT CASE WHEN range < 900 THEN DATE '2026-01-01' ELSE DATE '12000-01-01' END d"


@pytest.fixture
def table(filled):
    filled(40)
    Path("ct").rename("ct-table")


def test_any_command_that_fails_prints_one_object_that_is_not_complete(cli, install):
    install("failing", FAILING)
    midway = cli("midway", "--json", code=1).json
    assert "no disk" in midway.pop("error")
    assert midway == {"a": [0, 1, 2], "complete": False}
    assert cli("known", "--json", code=1).json == {"a": [], "complete": False, "error": "it failed"}
    assert cli("after", "--json", code=1).json == {"a": 1}


def test_a_nested_dataclass_is_printed_as_ascii(cli, install):
    source = """
        import dataclasses, numpy

        Share = dataclasses.make_dataclass("Share", ["name", "share"])

        @ctingest.hookimpl
        def ctingest_commands():
            report = ctingest.Report({"top": Share(chr(0x202E), numpy.float64(0.5))})
            return [ctingest.Command("top", "", lambda context: report)]
    """
    install("mine", source)
    assert cli("top", "--json").out == '{"top": {"name": "\\u202e", "share": 0.5}}\n'


@pytest.mark.parametrize(("command", "code"), [("fine", 0), ("midway", 1)])
def test_a_report_is_closed_after_its_output(cli, install, command, code):
    install("failing", FAILING)
    assert cli(command, "--json", code=code).err.count("closed") == 1


@pytest.mark.parametrize("flags", [("--json",), ("--format", "json")])
def test_a_query_that_fails_midway(cli, table, flags):
    answer = cli("sql", f"{LATE_FAILURE} FROM range(1000)", *flags, code=1).json
    assert 0 < len(answer["rows"]) <= 900
    assert answer["complete"] is False
    assert "cannot be printed" in answer["error"]


def test_format_json_has_an_error_object_too(cli, monkeypatch):
    assert "no rows" in cli("search", "a.test", "--format", "json", code=1).json["error"]
    assert "--limit" in cli("search", "--format=json", "--limit", "x", code=2).json["error"]
    monkeypatch.setenv("CTINGEST_FORMAT", "json")
    assert "no table" in cli("sql", "FROM ct", code=1).json["error"]
    assert cli("verify", code=1).out == ""


def test_a_bug_ends_the_object_and_keeps_its_traceback(table, capfd, monkeypatch):
    monkeypatch.setattr("ctingest_search.formats.as_json", lambda row: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        ctingest.main(["search", "*", "--json"])
    assert json.loads(capfd.readouterr().out)["complete"] is False


@pytest.mark.parametrize(("number", "unbuffered"), [(signal.SIGINT, ""), (signal.SIGTERM, "1")])
def test_an_interruption_while_the_reader_is_slow(spawn, table, monkeypatch, number, unbuffered):
    monkeypatch.setenv("PYTHONUNBUFFERED", unbuffered)
    process = spawn("sql", "SELECT repeat('x', 99999) FROM range(100000)", "--json")
    begun = process.stdout.read(200_000)
    process.send_signal(number)
    answer = json.loads(begun + process.stdout.read())
    assert (process.wait(60), answer["complete"]) == (1, False)
    assert answer["error"].startswith("interrupted")


def test_sigterm_before_any_output(spawn, log):
    asked = threading.Event()
    log.fault = lambda request, reply: asked.set() or Reply(delay=60)
    process = spawn("gaps", "--log", log.url, "--from", 0, "--json")
    assert asked.wait(60)
    process.terminate()
    assert Result.of(process).json["error"].startswith("interrupted")
