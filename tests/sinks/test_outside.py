"""Sinks in distributions of their own."""

import os
import shutil
import sqlite3
import subprocess
import sys
import time
from contextlib import closing
from pathlib import Path

from ctingest_demo.certificates import make_entries
from tests.project.test_install import shell
from tests.support.commands import ROOT, Result, asked, wait_until

EXAMPLE = ROOT / "examples/ctingest-sqlite"


def test_the_example_installs_passes_the_kit_and_is_driven_through_the_cli(spawn, log, monkeypatch):
    shutil.copytree(EXAMPLE, "example")
    shell(f"{sys.executable} -m pip install -q --no-deps --target site ./example")
    monkeypatch.setenv("PYTHONPATH", str(Path("site").resolve()), prepend=os.pathsep)
    assert "ctingest-sqlite 1.0" in Result.of(spawn("plugins")).out
    assert (
        Result.of(spawn("run", "--log", log.url, "--from", 0, "--sink", "sqlite:ct.db")).code == 0
    )
    with closing(sqlite3.connect("ct.db")) as db:
        assert db.execute("SELECT count(*) FROM entries").fetchone() == (40,)
    kit = subprocess.run(
        [sys.executable, "-m", "pytest", "-q", "example"], capture_output=True, text=True
    )
    assert "6 passed" in kit.stdout


SLOW = """
    import os, time

    class Sink:
        def write(self, batch):
            with open("got", "a") as file:
                print(*batch["cert_index"].to_pylist(), file=file)
            while os.path.exists("stall") and len(open("got").readlines()) > 1:
                time.sleep(0.05)

    @ctingest.hookimpl
    def ctingest_sink(url):
        return Sink() if url == "slow:" else None
"""


def got():
    return [int(word) for word in Path("got").read_text().split()] if Path("got").exists() else []


def test_a_sink_with_write_alone_resumes_after_a_kill_with_none_lost(cli, spawn, serve, install):
    install("slow", SLOW)
    assert "slow" in cli("plugins").out
    command = ("run", "--log", serve(make_entries(100) * 100).url, "--from", 0, "--sink", "slow:")
    Path("stall").touch()
    run = spawn(*command)
    wait_until(lambda: Path("got").exists() and Path("got").read_text().count("\n") == 2)
    run.kill()
    Path("stall").unlink()
    assert "Resuming from the ledger" in cli(*command).err
    assert set(got()) == set(range(10_000))
    assert 10_000 < (received := len(got())) <= 10_000 + 4096
    cli(*command)
    assert len(got()) == received


def test_a_slow_sink_slows_the_fetching(cli, serve, install, monkeypatch):
    module = install("slow", SLOW)
    cli("plugins")
    monkeypatch.setattr("ctingest._ingest.runner._LARGEST_TASK", 100)
    log, ahead = serve(3000, page_size=100), []

    def write(self, batch):
        time.sleep(0.03)
        ahead.append(len(asked(log)) - 100 * (len(ahead) + 1))

    monkeypatch.setattr(sys.modules[module].Sink, "write", write)
    cli("run", "--log", log.url, "--from", 0, "--sink", "slow:", "--verify", "off")
    assert len(ahead) == 30
    assert max(ahead) <= 200, "two tasks may be ahead of the batch that is being written"


def test_two_plugins_that_claim_one_url_are_both_named(cli, install):
    install("greedy", SLOW.replace('"slow:"', '"jsonl:x"'))
    line = cli("run", "--sink", "jsonl:x", code=2).line
    assert "greedy and jsonl" in line
