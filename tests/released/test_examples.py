"""The examples in the release's README and guides run unchanged."""

import json
import re
import shlex
from pathlib import Path

import pytest

from tests.support.commands import ROOT
from tests.support.examples import blocks, run_examples

EXAMPLES = json.loads(Path(__file__).with_name("examples.json").read_text())
_CURRENT = [blocks(page.read_text()) for page in [ROOT / "README.md", *ROOT.glob("docs/**/*.md")]]
# The tests of today's manual run the others. The page on migrating needs another program's table.
CHANGED = [page for page, found in EXAMPLES.items() if found not in _CURRENT]
COMMANDS = sorted(
    {
        command.strip()
        for examples in EXAMPLES.values()
        for kind, _, code in examples
        if kind in ("text", "ini", "crontab")
        for command in re.findall(r"(?:^|[ /])ctingest ([a-z][^;&\n]*)", code, re.M)
    }
)


@pytest.mark.parametrize("page", CHANGED)
def test_the_examples_of_a_page_still_run(cli, serve, listed, capfd, page):
    listed(log := serve(300))
    run_examples(EXAMPLES[page], log, cli, capfd)


@pytest.mark.parametrize("command", COMMANDS)
def test_a_command_that_runs_until_it_is_stopped_takes_the_same_flags(cli, command):
    # The first flag that is refused is the one that is named.
    result = cli(*shlex.split(command), "--no-such-flag", code=2)
    assert "does not take --no-such-flag" in result.err
