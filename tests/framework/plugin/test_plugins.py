from pathlib import Path

import pytest

NO_GAPS = """
    class Planner:
        def plan(self, wanted, coverage):
            return coverage[0].slice(0, 0)

    @ctingest.hookimpl
    def ctingest_planner():
        return Planner()
"""


def test_the_built_in_plugins_are_listed_with_their_roles(cli):
    roles = {plugin["name"]: plugin["roles"] for plugin in cli("plugins", "--json").json["plugins"]}
    expected = {"ct": "source", "delta": "sink", "delta-merge": "merger", "gaps": "planner"}
    assert all(role in roles[name] for name, role in {**expected, "staging": "route"}.items())


def test_two_offers_for_a_role_need_a_choice(cli, log, install):
    install("mine", NO_GAPS)
    gaps = ("gaps", "--log", log.url, "--from", 0, "--json")
    assert "plugins gaps and mine each offer a planner" in cli(*gaps, code=2).line
    assert cli(*gaps, "--plugin", "mine").json["entries"] == 0
    assert cli(*gaps, "--plugin", "gaps").json["entries"] == 40
    assert cli(*gaps, "--no-plugin", "gaps").json["entries"] == 0


def test_no_offer_for_a_role_names_the_plugins_that_are_off(cli):
    assert "off or broken: ct" in cli("gaps", "--no-plugin", "ct", code=2).line


@pytest.mark.parametrize("flag", ["--plugin", "--no-plugin"])
def test_an_unknown_plugin_is_refused_with_the_nearest(cli, flag):
    assert "did you mean staging?" in cli("gaps", flag, "stagign", code=2).line


def test_a_module_in_the_working_folder_can_add_an_option_and_a_command(cli, monkeypatch):
    Path("greeter.py").write_text(
        "import ctingest\n"
        "@ctingest.hookimpl\n"
        "def ctingest_options():\n"
        "    return [ctingest.Option('whom', 'whom to greet', 'NAME', topic='greeting')]\n"
        "@ctingest.hookimpl\n"
        "def ctingest_commands():\n"
        "    run = lambda context: ctingest.Report({}, ['hello ' + context.settings['whom']])\n"
        "    return [ctingest.Command('greet', 'Greet', run, ('greeting',))]\n"
    )
    assert cli("greet", "--plugin", "greeter", "--whom", "logs").out == "hello logs\n"
    Path("ctingest.toml").write_text("plugin = 'greeter'\nwhom = 'file'")
    assert cli("greet").out == "hello file\n"


@pytest.mark.parametrize(
    ("source", "says"),
    [
        ("import not_installed", "not_installed"),
        ("raise SystemExit(3)", "fails to import"),
        ("@ctingest.hookimpl\nasync def ctingest_sink(url): ...", "`async def`"),
        ("@ctingest.hookimpl\ndef ctingest_snik(url): ...", "did you mean ctingest_sink?"),
        ("@ctingest.hookimpl\ndef ctingest_sink(uri): ...", "uri"),
        ("def ctingest_sink(url): ...", "@ctingest.hookimpl"),
    ],
)
def test_a_faulty_plugin_is_named_and_stops_only_what_needs_it(cli, log, install, source, says):
    install("faulty", source)
    result = cli("gaps", "--log", log.url, "--from", 0, "--json")
    assert result.json["entries"] == 40
    assert "plugin faulty" in result.err
    assert says in result.err
    assert says in cli("gaps", "--plugin", "faulty", code=2).err
    assert "off or broken: faulty" in cli("gaps", "--sink", "faulty:", code=2).err
    assert cli("plugins", "--no-plugin", "faulty").err == ""


def test_a_repeated_name_is_refused(cli, install):
    module = install("delta", "")
    result = cli("gaps", code=2)
    assert f"plugin delta ({module} 1.0) is left out: another installed plugin" in result.err
    assert "off or broken: delta" in result.err


def test_a_repeated_option_is_refused(cli, install):
    source = "@ctingest.hookimpl\ndef ctingest_options(): return [ctingest.Option('table', '')]"
    install("mine", source)
    assert "plugin mine adds table" in cli("gaps", code=2).line
