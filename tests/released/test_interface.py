"""All that the release offered to programs and scripts is still there, and works as it did."""

import json
import re
import sys
from datetime import UTC, datetime
from importlib.metadata import distribution
from pathlib import Path

import pytest

from tests.released import api, scenario
from tests.support.commands import ROOT

HERE = Path(__file__).parent


def with_iso_dates(cells):
    """The end of a line of CSV, which also has gained a cell."""
    start, end = (datetime.fromtimestamp(int(cells[n]), UTC).isoformat() for n in (1, 2))
    return f",{start},{end}{cells[3]},"


# Each value whose form has changed, with the words of the changelog that give the upgrade step.
NEW_FORMS = {
    "`authorityInfoAccess`": (r'(?<="value": ")(?=URI:[^"]*/ca\.der")', "CA Issuers - "),
    "a last column, `ip_addresses`": (r"(?<=not_after,sha256)(?=\\n)", ",ip_addresses"),
    "`--commit-every` is 2 seconds": (r'(?<="commit-every": ")30\.0', "2.0"),
    # The two logs' files are joined with each other, and so none is left alone in its date.
    "the rows of a certificate are stored": (
        r'"removed": 12, "added": 4, "repeats": 0, "vacuumed": 12',
        '"removed": 14, "added": 3, "repeats": 0, "vacuumed": 14',
    ),
    "dates in ISO 8601": (r",(\d{9,10}),(\d{9,10})(,[0-9A-F:]{95})", with_iso_dates),
}


def with_new_forms(text):
    for words, (old, new) in NEW_FORMS.items():
        assert words in (ROOT / "CHANGELOG.md").read_text()
        text = re.sub(old, new, text)
    return text


RELEASED = json.loads(with_new_forms((HERE / "interface.json").read_text()))


@pytest.fixture
def probe(monkeypatch):
    monkeypatch.syspath_prepend(HERE)
    return "--plugin", "probe"


def assert_same_calls_work(old, new, path):
    assert new.get("async") == old["async"], path
    positional = [p for p in old["parameters"] if p[1].startswith("POSITIONAL")]
    assert [p[0] for p in new["parameters"][: len(positional)]] == [p[0] for p in positional], path
    now = {name: (kind, default) for name, kind, default in new["parameters"]}
    for name, kind, default in old["parameters"]:
        new_kind, new_default = now.pop(name)
        assert new_kind == kind, f"{path}({name})"
        assert default in (None, new_default) or "<lambda>" in default, f"{path}({name})"
    required = [name for name, (kind, default) in now.items() if not (default or "VAR" in kind)]
    assert required == [], path


def assert_same_members(old, new, path):
    assert sorted(old.keys() - new.keys()) == [], path
    for name, member in old.items():
        if member:
            assert_same_calls_work(member, new[name], f"{path}.{name}")


def assert_contains(new, old, path):
    """Equal, except that an object may have gained keys."""
    if isinstance(old, dict):
        assert sorted(old.keys() - new.keys()) == [], path
        for key in old:
            assert_contains(new[key], old[key], f"{path} {key}")
    elif isinstance(old, list):
        for new_item, old_item in zip(new, old, strict=True):
            assert_contains(new_item, old_item, path)
    else:
        assert new == old, path


def names_in_the_changelog():
    return set(re.findall(r"`([\w.]+)(?:\(.*?\))?`", (ROOT / "CHANGELOG.md").read_text()))


# The guides show these, so no changelog may take them away.
_SHOWN = """
    Batch Client Command Connection Context DerivedColumn Error Filter LoopbackLog Merged Merger
    Missing Option Planner Report Retryable Route Sink SinkContract Source Span TwoPhaseSink
    UsageError hookimpl mask_secret open_job rebuild
"""
CHANGED = names_in_the_changelog() - set(_SHOWN.split())
REPLACED = dict.fromkeys(["maintainers", "replicas", "services"], "consumers")


@pytest.mark.parametrize("path", RELEASED["names"])
def test_a_public_name_keeps_its_members_and_parameters(path):
    """Unless the changelog names it, as `Name`, or as `Name.member`."""
    name, current = path.rpartition(".")[2], api.public_objects()
    if path not in current:
        assert name in CHANGED
        return
    old, new = dict(RELEASED["names"][path]), api.describe(current[path])
    if gone := {member for member in old.get("members", ()) if f"{name}.{member}" in CHANGED}:
        old["members"] = {key: item for key, item in old["members"].items() if key not in gone}
        if old["constructor"]:
            kept = [each for each in old["constructor"]["parameters"] if each[0] not in gone]
            is_renamed = kept != old["constructor"]["parameters"] and name not in _SHOWN.split()
            old["constructor"] = None if is_renamed else old["constructor"] | {"parameters": kept}
    if "parameters" in old:
        assert_same_calls_work(old, new, path)
    elif "members" in old:
        assert set(old["bases"]) <= set(new["bases"])
        assert_same_members(old["members"], new["members"], path)
        if old["constructor"]:
            assert_same_calls_work(old["constructor"], new["constructor"], path)
    else:
        assert new == old


def test_a_commands_context_keeps_its_access_to_plugins(cli, install):
    source = """
        seen = []

        @ctingest.hookimpl
        def ctingest_commands():
            return [ctingest.Command("mine", "", lambda c: seen.append(c) or ctingest.Report({}))]
    """
    module = install("mine", source)
    cli("mine")
    plugins = sys.modules[module].seen[0].plugins
    members = api.describe(type(plugins))["members"]
    assert_same_members(RELEASED["context.plugins"], members, "context.plugins")
    assert "mine" in [plugin.name for plugin in plugins.listed]


def test_each_hook_keeps_its_arguments(cli, install):
    """But for those that consumers have replaced, which the changelog has to name."""
    replaced = {f"ctingest_{role}" for role in REPLACED}
    assert replaced <= CHANGED
    hooks = {name: each for name, each in RELEASED["hooks"].items() if name not in replaced}
    functions = (f"def {name}({', '.join(arguments)}): pass" for name, arguments in hooks.items())
    install("mine", "".join(f"@ctingest.hookimpl\n{function}\n" for function in functions))
    (mine,) = (p for p in cli("plugins", "--json").json["plugins"] if p["name"] == "mine")
    assert {f"ctingest_{role}" for role in mine["roles"]} == hooks.keys()


def test_each_entry_point_stays():
    found = {(e.group, e.name, e.value): e for e in distribution("ctingest").entry_points}
    assert all(found[tuple(entry)].load() for entry in RELEASED["entry points"])


def test_each_plugin_keeps_its_roles(cli):
    found = {plugin["name"]: plugin for plugin in cli("plugins", "--json").json["plugins"]}
    for old in RELEASED["plugins"]:
        assert found[old["name"]].keys() >= old.keys()
        assert set(found[old["name"]]["roles"]) >= {
            REPLACED.get(role, role) for role in old["roles"]
        }


@pytest.mark.parametrize("command", RELEASED["flags"])
def test_a_command_takes_the_flags_that_it_took(cli, probe, command):
    words = ["bash"] if command in ("search", "probe searching", "sql", "completion") else []
    for flag, takes_value in RELEASED["flags"][command].items():
        if flag not in ("--config", "--plugin", "--no-plugin"):
            words += [f"{flag}=1" if takes_value else flag]
    # The first flag that is refused is the one that is named.
    result = cli(*command.split(), *probe, *words, "--no-such-flag", code=2)
    assert "does not take --no-such-flag" in result.err


def test_each_setting_keeps_its_default(cli, probe):
    found = cli("probe", "settings", *probe, "--json").json
    defaults = {k: v for k, v in RELEASED["defaults"].items() if not k.startswith("ctingest-")}
    assert_contains(found, defaults, "settings")


def test_each_command_and_each_route_keeps_its_json_and_its_status(cli, logs):
    for words, code, report in RELEASED["reports"]:
        result = cli(*words.split(), "--json", code=code)
        if words.startswith("search"):  # the number of a run's commits depends on its timing
            report = report | {"version": result.json["version"]}
        if words.startswith("index"):  # it lists what the index has, which has grown
            report = report | {"columns": [*report["columns"], "tbs_sha256"]}
        found = scenario.comparable(result.out)
        if words.startswith("read"):  # its rows are in no particular order
            found["rows"].sort(key=lambda row: row["cert_index"])
            report["rows"].sort(key=lambda row: row["cert_index"])
        assert_contains(found, report, words)
    assert_contains(scenario.ask_server({}), RELEASED["serve"], "serve")


def test_follow_keeps_its_json_its_metrics_and_its_health_report(logs):
    words = scenario.FOLLOWING_WITH_EVERYTHING
    report, metrics, health = scenario.follow_until(words, {}, 2 * (scenario.SIZE - 5))
    assert report.keys() >= set(RELEASED["follow"]["keys"])
    assert_contains(metrics, RELEASED["follow"]["metrics"], "metrics")
    assert_contains(health, RELEASED["follow"]["health"], "health")
