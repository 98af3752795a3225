"""The docs' commands and code are run, with a loopback log in place of any real one."""

import re

import pytest

from ctingest._config.core_options import CORE
from ctingest._plugin.loader import HOOKS, load_plugins
from ctingest_certificates.columns import DERIVED
from ctingest_ct_source.schema import SCHEMA
from tests.support.commands import ROOT
from tests.support.examples import blocks, run_examples
from tests.support.tables import rows

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


def commands_in(page):
    shell = [code for kind, _, code in blocks(page.read_text()) if kind == "sh"]
    return [line for code in shell for line in code.splitlines()]


# The page on migrating needs another program's table, and has its own tests.
@pytest.mark.parametrize(
    "page", [p for p in PAGES if p.stem != "migrating"], ids=lambda page: page.name
)
def test_the_examples_of_a_page_run_in_order(cli, serve, listed, capfd, page):
    log = serve(300)
    listed(log)
    printed = run_examples(blocks(page.read_text()), log, cli, capfd)
    if page.name == "search.md":
        wildcards = [r for r in rows("ct-table") if any(n[0] == "*" for n in r["all_domains"])]
        assert printed == [f"{len(wildcards)}\n"] * 3
    if page.name == "sql.md":
        assert printed == ["300\n300\n"]
    if page.name == "README.md":
        found = sum(
            any(n.startswith("www.") for n in r["all_domains"]) for r in rows("certificates")
        )
        assert printed[-1] == f"150 missing\n150 merged\n250 proved\n{found} found\n"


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


def test_the_map_of_the_modules_names_only_modules_that_exist():
    text = (ROOT / "docs/architecture.md").read_text()
    sections = re.findall(r"^### `(\S+)`.*?\n(.*?)(?=^#)", text, re.M | re.S)
    assert len(sections) == 7
    for folder, table in sections:
        modules = {path.stem for path in (ROOT / folder).rglob("*")}
        first_cells = "".join(re.findall(r"^\|(.*?)\|", table, re.M))
        assert set(re.findall(r"`(\w+)/?`", first_cells)) <= modules


def test_ci_runs_the_readmes_test_command():
    (command,) = (line for line in commands_in(ROOT / "README.md") if line.endswith("tox"))
    assert command in (ROOT / ".ci/run").read_text().splitlines()


def test_every_flag_hook_and_column_is_documented():
    with load_plugins() as plugins:
        options = [*CORE, *(offer.value for offer in plugins.collect("options"))]
    names = {
        "commands.md": [
            f"`--{option.name}" for option in options if not (option.is_table or option.is_argument)
        ],
        "plugins.md": [f"`{hook}(" for hook in HOOKS],
        "table.md": [f"`{column}`" for column in (*SCHEMA.names, *DERIVED)],
    }
    for page, expected in names.items():
        text = (ROOT / "docs" / page).read_text()
        assert [name for name in expected if name not in text] == []
