"""No setting is dropped, or applied, without the user being told."""

import json
from pathlib import Path

import pytest

from ctingest import Client
from ctingest_certificates.patterns.pattern import Pattern
from tests.support.tables import delta, rows


@pytest.fixture
def names(filled):
    """The first names of two rows of the table."""
    filled(40)
    Path("ct").rename("ct-table")
    return [row["all_domains"][0] for row in rows("ct-table") if row["all_domains"]][:2]


def exported():
    return {json.loads(line)["all_domains"][0] for line in Path("out").read_text().splitlines()}


@pytest.mark.parametrize("form", ["flags", "comma", "variable", "config", "client"])
def test_several_patterns_all_match(cli, names, monkeypatch, form):
    flags = {
        "flags": ("--match", names[0], "--match", names[1]),
        "comma": ("--match", ", ".join(names)),
    }
    if form == "variable":
        monkeypatch.setenv("CTINGEST_MATCH", ",".join(names))
    if form == "config":
        Path("ctingest.toml").write_text(f"match = {names}")
    if form == "client":
        Client().export(sink="jsonl:out", match=names)
    else:
        cli("export", "--sink", "jsonl:out", *flags.get(form, ()))
    assert exported() == set(names)


def test_a_plugin_sees_one_pattern_as_text(cli, install):
    run = "lambda context: ctingest.Report({'match': context.settings['match']})"
    hook = f"def ctingest_commands(): return [ctingest.Command('m', '', {run}, ('thinning',))]"
    install("mine", f"@ctingest.hookimpl\n{hook}")
    assert cli("m", "--match", "a.example", "--json").json == {"match": "a.example"}


def test_the_ledger_key_of_patterns():
    assert Pattern("A.example").key == "a.example"
    assert Pattern("b,a").key == Pattern("a, b,").key != Pattern(r"a\,b").key == "a,b"


def test_a_repeated_flag_gets_a_warning(cli, log):
    result = cli("gaps", "--log", log.url, "--last", 1, "--last", 2, "--json")
    assert result.json["entries"] == 2
    assert "warning: --last is given more than once" in result.err
    assert "warning" not in cli("gaps", "--log", log.url, "--last", 1, "--last", 1).err


def test_search_states_its_filters(cli, names):
    assert cli("search", "*", "--json").json["filters"] == {}
    Path("ctingest.toml").write_text("since = '2030-01-01'")
    result = cli("search", "*", "--unique", "--json")
    assert result.json["filters"] == {"since": "2030-01-01T00:00:00+00:00", "unique": True}
    assert (
        "warning: Filters: --since 2030-01-01T00:00:00+00:00 (from the config file)" in result.err
    )


def test_a_filter_in_the_commands_own_section_is_no_warning(cli, names):
    Path("ctingest.toml").write_text("[search]\nunique = true")
    assert "Filters: --unique (from the config file)" in cli("search", "*").err.splitlines()


@pytest.mark.parametrize("flag", ["--listen", "--metrics"])
@pytest.mark.parametrize("address", ["http://localhost:8080", "localhost :8080"])
def test_a_url_is_not_taken_for_a_host(cli, flag, address):
    assert "with no scheme" in cli("follow", flag, address, code=2).line


def test_export_states_its_filters(cli, names):
    Path("ctingest.toml").write_text("from = 35\nmatch = '*'")
    err = (result := cli("export", "--sink", "jsonl:out", "--json")).err
    assert result.json["filters"] == {"from": 35, "match": "*"}
    assert "--from 35 (from the config file)" in err
    assert "--match * (from the config file)" in err


def test_gaps_states_a_range_from_the_config_file(cli, names):
    Path("ctingest.toml").write_text("to = 5")
    result = cli("gaps", "--check", "--json")
    assert result.json["filters"] == {"to": 5}
    assert "--to 5 (from the config file)" in result.err


def test_a_table_that_a_sink_replaces_gets_a_warning(cli, log):
    result = cli("run", "--log", log.url, "--last", 1, "--table", "ct", "--sink", "jsonl:out")
    assert "warning: --sink replaces --table, so ct is not used" in result.err


@pytest.mark.parametrize("words", [["run"], ["gaps", "--check"]])
@pytest.mark.parametrize(
    "place",
    [["--table", "typo"], ["--table", "typo", "--staging-path", "s"], ["--sink", "jsonl:typo"]],
)
def test_a_mistyped_table_fails(cli, words, place):
    assert "typo has no rows, or does not exist" in cli(*words, *place, code=1).line
    assert not list(Path().iterdir())


def test_a_table_that_exists_with_no_rows_passes(cli, names):

    delta("ct-table").delete()
    cli("gaps", "--check")


def test_a_check_of_a_mistyped_log_fails(cli, names):
    result = cli("gaps", "--check", "--log", "https://typo.example", code=1)
    assert "none of the named logs" in result.line
