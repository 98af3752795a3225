"""Settings and the state file, as seen through what `gaps` plans."""

import json
from importlib import import_module
from pathlib import Path

import pytest

from ctingest import Option
from ctingest._config.core_options import CORE
from ctingest._config.layers import environment_layer
from ctingest._config.settings import resolve
from tests.support.commands import write_state

SAVED_AS = ["utf-8", "utf-8-sig", "utf-16"]


@pytest.fixture
def planned(cli, log):
    return lambda *flags: cli("gaps", "--log", log.url, "--json", *flags).spans("gaps")


def test_a_flag_beats_the_environment_which_beats_the_file(planned, monkeypatch):
    Path("ctingest.toml").write_text("from = 1\nto = 30")
    assert planned() == [(1, 30)]
    monkeypatch.setenv("CTINGEST_FROM", "2")
    assert planned() == [(2, 30)]
    assert planned("--from", 3) == [(3, 30)]
    assert planned("--last", 5) == [(25, 30)]


def test_several_logs_can_come_from_a_variable_or_the_file(cli, serve, monkeypatch):
    urls = sorted([serve(1).url, serve(1).url])
    Path("other.toml").write_text(f"log = {json.dumps(urls)}\nfrom = 0\njson = true")
    assert [g["source_url"] for g in cli("gaps", "--config", "other.toml").json["gaps"]] == urls
    monkeypatch.setenv("CTINGEST_LOG", ", ".join(urls))
    assert [g["source_url"] for g in cli("gaps", "--from", 0, "--json").json["gaps"]] == urls


@pytest.mark.parametrize("encoding", SAVED_AS)
def test_a_config_file_reads_however_it_was_saved(planned, encoding):
    write_state("live.json")
    text = ' FROM = " 7 " \r\nState_File = "live.json"\r\n'
    Path("ctingest.toml").write_bytes(text.encode(encoding))
    assert planned() == [(7, 40)]


@pytest.mark.parametrize(
    ("text", "says"),
    [
        (b"tabel = 'x'", "did you mean table?"),
        (b"from = ", "not valid TOML"),
        (b"from = -1", "from in ctingest.toml"),
        (b"table = ['a']", "table in ctingest.toml"),
        (b"json = 'maybe'", "true or false"),
        (b"retry_for = 1\nretry-for = 2", "twice"),
        (b"\xff\x00", "not UTF-8"),
        pytest.param(b"#" * (17 << 20), "over 16 MiB", id="huge"),
    ],
)
def test_a_damaged_config_file_is_one_line(cli, text, says):
    Path("ctingest.toml").write_bytes(text)
    line = cli("run", code=2).line
    assert says in line
    assert "ctingest.toml" in line
    assert "--table" in cli("run", "--help").out


def test_a_bad_variable_is_named(cli, monkeypatch):
    monkeypatch.setenv("CTINGEST_TO", "soon")
    assert "CTINGEST_TO" in cli("run", code=2).line


@pytest.mark.parametrize("flag", ["--config", "--state-file"])
@pytest.mark.parametrize("path", ["nowhere", "~nobody-at-all/file"])
def test_a_named_file_has_to_exist(cli, flag, path):
    assert path in cli("run", flag, path, code=2).line


@pytest.mark.parametrize("encoding", SAVED_AS)
def test_a_state_file_reads_however_it_was_saved(planned, log, encoding):
    key = log.url.removeprefix("http://") + "/"
    state = {"version": 1, "note": "kept", "logs": {key: {"current_index": "12", "other": None}}}
    Path("live.json").write_bytes(
        json.dumps(state, indent=1).replace("\n", "\r\n").encode(encoding)
    )
    assert planned("--from", 0, "--state-file", "live.json") == [(0, 12)]


@pytest.mark.parametrize(
    "text",
    [
        "",
        '{"version": 1, "logs": {"https://a.example": {"current_in',
        "[]",
        '{"version": 2, "logs": {}}',
        '{"version": 1}',
        *(
            f'{{"version": 1, "logs": {{"https://a.example": {{"current_index": {index}}}}}}}'
            for index in ("-1", "null", "true", "1.5", '"many"', 2**64)
        ),
        pytest.param("[" * 100_000, id="deep"),
    ],
)
@pytest.mark.parametrize("command", ["run", "gaps"])
def test_a_damaged_state_file_is_one_line(cli, log, command, text):
    Path("certstream_state.json").write_text(text)
    assert "certstream_state.json" in cli(command, "--log", log.url, "--from", 0, code=2).line
    assert not Path("ct-table").exists()


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("greeting", ["Hello, world,again"]),
        ("expect-issuer", ["Example Trust, Inc."]),
        ("expect", ["ours, old,new.pem"]),
        ("expect", ["a.pem", "b"]),
        ("logs", ["Example, Inc.", "argon"]),
        ("log", ["https://a.example/x,y/", "https://b.example", "c.example/z", "/a,b/c.zip"]),
        ("give-up", ["https://a.example/x,y/", "https://b.example"]),
        ("notify", ["https://a.example/?tags=env:a,team:b", "exec:./a,b", "json://b.example"]),
        ("also", ["kafka://a:9092,b:9092,c:9092/ct", "jsonl:a,b.jsonl", "delta:c", "./d"]),
        ("token", ["first-token", "second-token"]),
        ("allow-host", ["a.example", "b.example"]),
        ("columns", ["names", "sha256"]),
        ("serial", ["0a", "0b"]),
    ],
)
@pytest.mark.parametrize("separator", [",", "\r\n"])
def test_a_comma_inside_a_variables_value_is_part_of_it(monkeypatch, name, expected, separator):
    Path("ours, old,new.pem").touch()
    packages = ("ct_source", "replicas", "search", "serve", "watch")
    plugins = (import_module(f"ctingest_{package}.plugin") for package in packages)
    options = [*CORE, Option("greeting", "a plugin's own", "TEXT", repeatable=True)]
    options += [each for plugin in plugins for each in plugin.ctingest_options()]
    (option,) = (each for each in options if each.name == name)
    monkeypatch.setenv(option.variable, separator.join(expected))
    assert resolve([option], [environment_layer()])[name] == tuple(expected)
