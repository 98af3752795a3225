"""The docs' commands and code are run, with a loopback log in place of any real one."""

import re
import shlex
import shutil

import pytest

from ctingest._plugin.loader import HOOKS
from ctingest_certificates.columns import DERIVED
from ctingest_ct_source.schema import SCHEMA
from tests.support.commands import ROOT
from tests.support.examples import blocks, run_examples
from tests.support.tables import rows

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


def examples_of(page):
    """A page's examples, with each command on one line."""
    found = []
    for kind, title, code in blocks(page.read_text()):
        if kind != "python":
            code = code.replace("\\\n", "")
            code = re.sub(r'"[^"]*"', lambda quoted: quoted[0].replace("\n", " "), code)
        found.append((kind, title, code))
    return found


def commands_in(page, kinds=("sh",)):
    shell = [code for kind, _, code in examples_of(page) if kind in kinds]
    return [line for code in shell for line in code.splitlines()]


# Two pages have their own tests: one needs another program's table, and one a running service.
WITH_EXAMPLES = [
    page
    for page in PAGES
    if page.stem not in ("migrating", "production")
    and re.search(r"^(ctingest |```python)", page.read_text(), re.M)
]


@pytest.mark.parametrize("page", WITH_EXAMPLES, ids=lambda page: page.name)
def test_the_examples_of_a_page_run_in_order(cli, serve, listed, capfd, page):
    log = serve(300)
    listed(log)
    shutil.copytree(ROOT / "examples", "examples")
    printed = run_examples(examples_of(page), log, cli, capfd)
    if page.name == "search.md":
        wildcards = [r for r in rows("ct-table") if any(n[0] == "*" for n in r["all_domains"])]
        assert printed == [f"{len(wildcards)}\n"] * 3
    if page.name == "scripting.md":
        assert printed[0] == f"{log.url} 0 200\n100\n100\n"
    if page.name == "plugins.md":
        assert printed == ["10\n"]
    if page.name == "README.md":
        found = sum(
            any(n.startswith("www.") for n in r["all_domains"]) for r in rows("certificates")
        )
        assert printed[-1] == f"150 missing\n150 merged\n250 proved\n{found} found\n"


def test_the_commands_that_run_until_they_are_stopped_take_their_flags(cli):
    lines = "\n".join(line for page in PAGES for line in commands_in(page, ("text", "ini")))
    commands = re.findall(r"(?:^|&& |bin/)ctingest (.*)", lines, re.M)
    assert {command.split()[0] for command in commands} == {"follow", "run", "serve"}
    for command in commands:
        # The first flag that is refused is the one that is named.
        result = cli(*shlex.split(command), "--no-such-flag", code=2)
        assert "does not take --no-such-flag" in result.err


def test_the_tutorial_has_a_sink_a_channel_and_a_column_in_ten_lines():
    shown = {title: code for _, title, code in examples_of(ROOT / "docs/tutorial.md")}
    assert len(shown["names.py"].splitlines()) <= 10
    assert len(shown["diary.py"].splitlines()) <= 10
    assert len(shown["name_count.py"].splitlines()) <= 10


SECRET_IN_A_COMMAND = re.compile(
    r"--(notify-secret|token)[ =]|--notify[ =](?!['\"]?exec:)|://[^/\s]*:[^/\s]*@|password="
    r"|curl .*(Bearer|token=)"
)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_no_example_puts_a_secret_in_the_process_list(page):
    text = page.read_text()
    examples = [code for kind, _, code in blocks(text) if kind not in ("toml", "python")]
    commands = [*"".join(examples).splitlines(), *re.findall(r"`(ctingest .*?)`", text)]
    assert list(filter(SECRET_IN_A_COMMAND.search, commands)) == []


def anchors_of(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_links_of_a_page_have_targets(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists()
        assert not anchor or anchor in anchors_of(target)


def test_the_readme_links_to_every_page():
    text = PAGES[0].read_text()
    assert [page for page in PAGES[1:] if f"({page.relative_to(ROOT)})" not in text] == []


def test_the_architecture_names_only_files_that_exist_and_every_folder():
    text = (ROOT / "docs/architecture.md").read_text()
    patterns = ("framework/ctingest", "plugins/*/ctingest_*", "libraries/ctingest_*")
    packages = {path.name: path for pattern in patterns for path in ROOT.glob(pattern)}
    sections = re.findall(r"^## [^\n]*\(`(\w+)`\)\n(.*?)(?=^## |\Z)", text, re.M | re.S)
    assert len(sections) == 11
    for package, section in sections:
        for name in re.findall(r"`([\w/]+\.py)`", section):
            first, _, rest = name.partition("/")
            assert (
                packages[first] / rest if first in packages else packages[package] / name
            ).exists()
    inits = [*packages["ctingest"].glob("_*/__init__.py"), *ROOT.glob("libraries/*/__init__.py")]
    folders = [init.parent for init in inits] + list(ROOT.glob("plugins/*"))
    assert [folder.name for folder in folders if f" {folder.name}/" not in text] == []


def test_ci_runs_the_readmes_test_command():
    (command,) = (line for line in commands_in(ROOT / "README.md") if line.endswith("tox"))
    assert command in (ROOT / ".ci/run").read_text().splitlines()


def test_every_flag_that_the_guide_names_is_in_the_help(cli):
    commands = re.findall(r"^  (\w+(?: \w+)?)  ", cli("--help").out, re.M)
    helps = "".join(cli(*command.split(), "--help").out for command in commands)
    guide = "".join(page.read_text() for page in PAGES if page.parent.name == "guide")
    of_other_programs = {"--names", "--nthreads", "--nworkers", "--url"}
    flag = re.compile(r"--[a-z][\w-]*")
    assert set(flag.findall(guide)) - set(flag.findall(helps)) == of_other_programs


def test_every_hook_and_column_is_documented():
    text = (ROOT / "docs/plugins.md").read_text()
    assert set(re.findall(r"`(ctingest_\w+)\(", text)) == set(HOOKS)
    text = (ROOT / "docs/table.md").read_text()
    described = " ".join(re.findall(r"^(\w[\w, ]*?)  ", text, re.M)).replace(",", "").split()
    assert sorted(described) == sorted([*SCHEMA.names, *DERIVED])


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_page_fits_a_terminal(page):
    # A crontab cannot continue a line, and a state file is shown as it is written.
    text = re.sub(r"^```(crontab|json).*?^```", "", page.read_text(), flags=re.M | re.S)
    assert [line for line in text.splitlines() if len(line) > 88] == []
