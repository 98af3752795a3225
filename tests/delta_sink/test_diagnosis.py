"""An error names its true cause, and its remedy works and does no harm."""

import errno
import os
import re
import resource
import subprocess
import sys
from pathlib import Path

import pytest

from ctingest import Client
from tests.support.commands import Result
from tests.support.shared import store_spans
from tests.support.tables import assert_equals_log, indexes, keys, write_foreign


def limited(limit, value, *words):
    command = [sys.executable, "-m", "ctingest", *map(str, words)]
    result = subprocess.run(
        command,
        capture_output=True,
        text=True,
        preexec_fn=lambda: resource.setrlimit(limit, (value, value)),
    )
    return Result(result.returncode, result.stdout, result.stderr)


def build_with_checkpoint(serve):
    store_spans(log := serve(40), "ct-table", (0, 10), (10, 20))
    Client().optimize()
    store_spans(log, "ct-table", (20, 40))
    return log


@pytest.fixture
def checkpointed(shared):
    return shared(build_with_checkpoint)


@pytest.fixture
def checkpoint(checkpointed):
    (path,) = Path("ct-table/_delta_log").glob("*.checkpoint.parquet")
    return path


@pytest.mark.parametrize("damage", ["cut", "empty", "lost", "cut, with no pointer"])
def test_deleting_the_named_files_repairs_a_torn_checkpoint(cli, checkpointed, checkpoint, damage):
    os.truncate(checkpoint, 0 if damage == "empty" else 100)
    if damage == "lost":
        checkpoint.unlink()
    if "pointer" in damage:
        checkpoint.with_name("_last_checkpoint").unlink()
    line = cli("gaps", code=1).line
    assert "backup" not in line
    assert "; delete " in line
    for name in set(re.findall(r"_delta_log/[\w.]+", line)):
        Path("ct-table", name).unlink()
    cli("gaps", "--check")
    assert_equals_log("ct-table", checkpointed)


@pytest.mark.parametrize("back", [0, 2])
def test_an_empty_commit_that_a_checkpoint_covers_can_be_deleted(
    cli, checkpointed, checkpoint, back
):
    commit = checkpoint.with_name(f"{int(checkpoint.name[:20]) - back:020}.json")
    os.truncate(commit, 0)
    line = cli("gaps", "--check", code=1).line
    assert f"{commit.name} is empty (plugin delta); delete that file" in line
    commit.unlink()
    cli("gaps", "--check")
    assert_equals_log("ct-table", checkpointed)


def test_a_checkpoint_that_is_needed_is_not_to_be_deleted(cli, checkpoint):
    Path(f"ct-table/_delta_log/{0:020}.json").unlink()
    os.truncate(checkpoint, 100)
    line = cli("gaps", code=1).line
    assert checkpoint.name in line
    assert "delete" not in line


def test_a_torn_earlier_commit_is_named_and_is_not_to_be_deleted(cli, log, fill):
    fill(log, "ct-table", (0, 10), (10, 20))
    os.truncate(f"ct-table/_delta_log/{1:020}.json", 30)
    line = cli("gaps", code=1).line
    assert f"{1:020}.json is torn" in line
    assert "delete" not in line


@pytest.mark.parametrize("files", range(8, 34, 3))
def test_too_few_file_descriptors_is_not_damage(filled, files):
    filled(40, (0, 10), (20, 30), table="ct-table")
    result = limited(resource.RLIMIT_NOFILE, files, "run")
    assert result.code or files > 8
    if result.code:
        assert "Traceback" not in result.err
        assert "ulimit -n" in result.err.splitlines()[-1]
        assert not re.search("damaged|backup|is down", result.err)


@pytest.mark.parametrize("number", [errno.EMFILE, errno.EIO, errno.EACCES])
def test_a_data_file_that_cannot_be_opened_is_not_damaged(cli, monkeypatch, number):
    def fail(*_, **__):
        raise OSError(number, os.strerror(number))

    write_foreign("ct-table", keys("https://log.example", [1]))
    monkeypatch.setattr("pyarrow.OSFile", fail)
    line = cli("gaps", code=1).line
    assert re.search(rf"cannot read .*parquet: .*{os.strerror(number)}", line)
    assert not re.search("damaged|backup|away", line)


@pytest.mark.parametrize("catalog", [(), ("--catalog", "sqlite:///c.db")], ids=["plain", "catalog"])
def test_a_file_system_without_hard_links_is_named(cli, log, monkeypatch, catalog):
    def refuse(*_):
        raise OSError(errno.EPERM, os.strerror(errno.EPERM))

    monkeypatch.setattr(os, "link", refuse)
    line = cli("run", "--log", log.url, "--from", 0, *catalog, code=1).line
    assert "no hard links" in line
    assert "room" not in line


def test_a_failed_merge_into_is_one_line(cli):
    write_foreign("ct", keys("https://log.example", [1, 3]))
    write_foreign("stg", keys("https://log.example", range(3000)))
    merge = ("merge", "--table", "ct", "--staging-path", "stg")
    assert "ulimit -f" in limited(resource.RLIMIT_FSIZE, 3000, *merge).line
    cli(*merge)
    assert indexes("ct") == list(range(3000))
