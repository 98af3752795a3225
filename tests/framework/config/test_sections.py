from pathlib import Path

import pytest


@pytest.fixture
def config():
    return Path("ctingest.toml").write_text


def test_a_section_applies_to_its_command_alone(cli, config, log):
    config(
        f"log = '{log.url}'\nlast = 10\n[gaps]\nfrom = 5\n[Search]\nLIMIT = 2\nsince = '2000-01-01'"
    )
    assert cli("run", "--json").json["written"] == 10
    assert cli("gaps", "--json").spans("gaps") == [(5, 30)]
    assert len(cli("search", "*", "--json").json["results"]) == 2


def test_a_variable_wins_over_a_section(cli, config, log, monkeypatch):
    config("[gaps]\nlast = 3")
    monkeypatch.setenv("CTINGEST_LAST", "4")
    assert cli("gaps", "--log", log.url, "--json").json["entries"] == 4


@pytest.mark.parametrize("name", ["catalog.status", '"catalog status"', "command.catalog.status"])
def test_a_command_of_two_words_has_a_section(cli, config, name):
    config(f"[{name}]\nmax-lag = 'soon'")
    assert "max-lag in [catalog status] of" in cli("catalog", "status", code=2).line
    cli("gaps")


def test_a_section_of_the_catalog_can_name_the_catalog(cli, config, log):
    cli("run", "--log", log.url, "--last", 1, "--catalog", "sqlite:///c.db")
    config("[catalog.status]\ncatalog = 'sqlite:///c.db'")
    assert len(cli("catalog", "status", "--json").json["tables"]) == 1


def test_a_key_beside_a_section_may_have_the_name_of_a_command(cli, config, log):
    config("verify = 'off'\n[run]\nlast = 5")
    assert cli("run", "--log", log.url, "--json").json["verified"] == 0


def test_a_key_and_a_section_of_one_name(cli, config, log):
    assert "[command.verify]" in cli("verify", "--help").out
    config("verify = 'off'\n[command.verify]\njson = true")
    cli("run", "--log", log.url, "--last", 5)
    assert cli("verify").json["verified"] == 5


@pytest.mark.parametrize(
    ("text", "says"),
    [
        ("[catalog.stats]\nmax-lag = 1", "did you mean catalog status?"),
        ("[command]\nrun = 1", "unknown section 'command.run'"),
        ("[serach]\nlimit = 1", "unknown section 'serach'; did you mean search?"),
        ("[search]\nlimt = 1", "did you mean limit?"),
        ("[search]\npoll = 1", "[search] of ctingest.toml cannot set 'poll'"),
        ("[search]\nplugin = 'x'", "move it above the first section"),
    ],
)
def test_a_wrong_section_is_one_line(cli, config, text, says):
    config(text)
    assert says in cli("gaps", code=2).line


def test_a_format_for_search_at_the_top_does_not_stop_other_commands(cli):
    Path("ctingest.toml").write_text('format = "csv"\n')
    assert "search" in cli("plugins").out
