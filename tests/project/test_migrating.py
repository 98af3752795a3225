"""The page about moving from certstream-server-rust, on a table such as that server leaves."""

import os
import random
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.commands import ROOT, Result, program, wait_until
from tests.support.examples import blocks
from tests.support.tables import indexes, keys, stored, write_foreign


@pytest.fixture
def page(serve):
    log = serve(300)
    write_foreign("ct", keys(log.url, [0, *random.Random(0).sample(range(1, 199), 99), 199]))
    text = (ROOT / "docs/guide/migrating.md").read_text()
    found = blocks(re.sub(r"https://ct\.[\w./-]+", log.url, text))
    for _, title, code in found:
        if title:
            Path(title).write_text(code)
    return lambda kind: [line for k, _, code in found if k == kind for line in code.splitlines()]


def test_its_commands_fill_the_table_and_take_over(cli, spawn, page):
    for _, *words in map(shlex.split, page("sh")):
        if words[0] == "follow":
            assert indexes("ct") == list(range(200))
            follower = spawn(*words, "--commit-every", 0)
            wait_until(lambda: stored("ct") == 300)
            follower.terminate()
            assert Result.of(follower).code == 0
        else:
            cli(*words)
    assert indexes("ct") == list(range(300))


def test_its_crontab_fills_the_table_silently(page):
    program("flock")
    path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    jobs = [line.split(maxsplit=5)[5] for line in page("crontab") if line[0].isdigit()]
    assert len(jobs) == 2
    for job in jobs:
        command = job.replace("/var/lib/certstream", ".")
        result = subprocess.run(
            command, shell=True, env=os.environ | {"PATH": path}, capture_output=True
        )
        assert (result.returncode, result.stdout, result.stderr) == (0, b"", b"")
    assert indexes("ct") == list(range(200))
