"""Which command takes which option, and clashes between names."""

from pathlib import Path

import pytest


@pytest.fixture
def plugin(install):
    """Installs a plugin with an option, and a command that reports the option's value."""

    def run(name, *, option="colour", topic="painting", command=None, topics=("painting",)):
        source = f"""
            @ctingest.hookimpl
            def ctingest_options():
                return [ctingest.Option({option!r}, "from {name}", "X", topic={topic!r})]

            @ctingest.hookimpl
            def ctingest_commands():
                def run(context):
                    return ctingest.Report({{}}, [f"{name} {{context.settings[{option!r}]}}"])

                return [ctingest.Command({command or name!r}, "Help", run, {topics!r})]
        """
        install(name, source)

    return run


def test_one_name_in_two_commands_is_no_clash(cli, plugin):
    plugin("one", topic="one", topics=("one",))
    plugin("two", topic="two", topics=("two",))
    assert cli("one", "--colour", "red").out == "one red\n"
    assert cli("two", "--colour", "blue").out == "two blue\n"


def test_a_clash_of_options_stops_only_a_command_that_is_given_the_option(cli, plugin, log):
    plugin("one", topic="storage")
    plugin("two", topic="storage")
    assert "--colour" in cli("run", "--help").out
    cli("run", "--log", log.url, "--last", 1)
    assert "plugin two adds colour" in cli("gaps", "--colour", "red", code=2).line
    cli("gaps", "--colour", "red", "--plugin", "one")


def test_a_clash_with_a_built_in_option_spares_help_and_other_commands(cli, plugin):
    plugin("mine", option="limit", topic="searching")
    assert "search" in cli("--help").out
    cli("search", "--help")
    cli("gaps")
    assert "--no-plugin mine" in cli("search", "x", code=2).line


def test_a_plugins_command_may_reuse_the_name_of_an_option_that_it_does_not_take(cli, plugin):
    plugin("mine", option="limit")
    assert cli("mine", "--limit", "none").out == "mine none\n"
    assert "a whole number" in cli("search", "x", "--limit", "none", code=2).line


def test_a_clash_of_commands_stops_only_that_command(cli, plugin):
    plugin("one", option="a", command="paint")
    plugin("two", option="b", command="paint")
    cli("--help")
    cli("gaps")
    assert "choose one with --plugin" in cli("paint", code=2).line
    assert cli("paint", "--plugin", "two").out == "two None\n"


def test_a_clash_with_a_built_in_command_stops_only_that_command(cli, plugin):
    plugin("mine", command="completion")
    cli("gaps")
    assert "--no-plugin mine" in cli("completion", "bash", code=2).line
    assert "complete " in cli("completion", "bash", "--no-plugin", "mine").out


def test_an_option_with_a_topic_of_its_own_gets_a_heading(cli, plugin):
    plugin("mine", topic="my database", topics=())
    assert "my database:\n  --colour X" in cli("run", "--help").out
    assert cli("mine", "--colour", "red").out == "mine red\n"


@pytest.mark.parametrize("flag", ["--drain", "--checkpoint-every", "--ledger"])
def test_a_flag_with_no_effect_is_hidden_and_accepted(cli, log, flag):
    assert flag in cli("run", "--help").out
    assert flag not in cli("search", "--help").out
    cli("run", "--log", log.url, "--last", 1)
    cli("search", "*", flag, 1)


def test_detach_has_its_own_force(cli, log):
    cli("run", "--log", log.url, "--last", 1, "--catalog", "sqlite:///catalog.db")
    for path in Path().glob("catalog.db*"):
        path.unlink()
    result = cli("catalog", "detach", "--force", "--no-plugin", "staging", "--json")
    assert len(result.json["detached"]) == 1
    assert cli("run", "--from", 0, "--json").json["written"] == 39
