"""A plugin's mistake is one line that names the plugin."""

import re
import textwrap
from pathlib import Path

import pytest

SINK = """
    class Sink:
        def write(self, batch):
            {}

    @ctingest.hookimpl
    def ctingest_sink(url):
        return Sink() if url == "mine:" else None
"""
FILTER = """
    class Filter:
        key, column = "mine", "cert_index"

        def __call__(self, rows):
            {}

    @ctingest.hookimpl
    def ctingest_filter():
        return Filter()
"""
PLANNER = """
    class Planner:
        def plan(self, wanted, coverage):
            {}

    @ctingest.hookimpl
    def ctingest_planner():
        return Planner()
"""
HOOK = "@ctingest.hookimpl\ndef ctingest_{}():\n    {}"
COMMAND = HOOK.format("commands", "return [ctingest.Command('mine', '', lambda context: {})]")


@pytest.fixture
def run(cli, install, log):
    def call(source, *flags, code=1):
        install("mine", source)
        sink = "mine:" if "class Sink" in source else "jsonl:out"
        words = ("run", "--log", log.url, "--from", 0, "--sink", sink, "--plugin", "mine")
        return cli(*words, *flags, code=code)

    return call


FAILING = {
    "sink": SINK.format("1 / 0"),
    "filter": FILTER.format("1 / 0"),
    "planner": PLANNER.format("1 / 0"),
    **{role: HOOK.format(role, "1 / 0") for role in ("source", "route", "executor")},
}


@pytest.mark.parametrize("role", FAILING)
def test_an_exception_is_one_line_that_names_its_plugin(run, role):
    line = run(FAILING[role], "-q").line
    assert "plugin mine" in line
    assert "ZeroDivisionError" in line
    assert "jsonl" not in line


@pytest.mark.parametrize("role", FAILING)
def test_verbose_shows_the_traceback(run, role):
    err = run(FAILING[role], "-v").err
    assert "Traceback" in err
    assert "    1 / 0\n" in err


def test_an_expected_error_keeps_its_cause_and_remedy(run):
    line = run(FILTER.format("raise ctingest.Error('a; b', remedy='c')"), "-q").line
    assert line == "error: a; b (plugin mine); c"


@pytest.mark.parametrize(
    ("source", "says"),
    [
        (FILTER.format("return True"), "boolean"),
        (FILTER.format("return [True]"), "boolean"),
        (PLANNER.format("return []"), "list"),
        (HOOK.format("source", "return 'text'"), "ctingest.Source"),
        (HOOK.format("route", "return 'delta:x'"), "ctingest.Route"),
        (HOOK.format("sink", "return object()"), "write"),
        (HOOK.format("route", "return ctingest.Route(1)"), "`main`"),
        (HOOK.format("table", "return 1"), "str"),
        (HOOK.format("catalog", "return 1"), "Catalog"),
    ],
)
def test_a_result_of_the_wrong_shape_is_one_line(cli, install, log, source, says):
    install("mine", source)
    sink = () if re.search("_table|_catalog", source) else ("--sink", "jsonl:out")
    result = cli("run", "--log", log.url, "--from", 0, *sink, "--plugin", "mine", "-q", code=None)
    assert result.code
    assert "plugin mine" in result.line
    assert says in result.line


@pytest.mark.parametrize(
    ("result", "says"),
    [
        ("None", "Report"),
        ("ctingest.Report([])", "a dict"),
        ("ctingest.Report({}, 1)", "not iterable"),
        ("exit('bye')", "bye"),
        ("ctingest.Report({}, (1 / 0 for _ in 'a'))", "ZeroDivisionError"),
    ],
)
def test_a_commands_wrong_report_is_one_line(cli, install, result, says):
    install("mine", COMMAND.format(result))
    line = cli("mine", code=1).line
    assert "plugin mine" in line
    assert says in line


def test_a_parameter_that_is_no_option_is_one_line(cli, install):
    install("mine", COMMAND.replace("context", "context, *, tabel").format("None"))
    assert "the parameter tabel, which is not an option" in cli("mine", code=1).line


@pytest.mark.parametrize(
    "result", ["ctingest.Option('a', '')", "['a']", "[ctingest.Option('a', 1)]"]
)
def test_a_plugin_with_wrong_options_is_left_out(cli, install, result):
    install("mine", HOOK.format("options", f"return {result}"))
    assert "plugin mine" in cli("gaps").err


def test_an_exception_from_parsing_an_option_is_one_line(cli, install):
    install("mine", HOOK.format("options", "return [ctingest.Option('a', '', 'X', {}.pop)]"))
    assert "plugin mine failed in parsing --a: KeyError" in cli("gaps", "--a", 1, code=1).line


@pytest.mark.parametrize("path", ["./one.py", "two.py", "a folder/my-sink.py", "./json.py"])
def test_a_file_is_a_plugin(cli, log, path):
    Path(path).parent.mkdir(exist_ok=True)
    Path(path).write_text("import ctingest\n" + textwrap.dedent(SINK.format("print(len(batch))")))
    result = cli("run", "--log", log.url, "--from", 0, "--plugin", path, "--sink", "mine:")
    assert sum(map(int, result.out.split())) == 40


def test_a_missing_file_is_refused(cli):
    assert "absent.py is not a .py file" in cli("gaps", "--plugin", "./absent.py", code=2).line
