"""`--keep` on a disk that has no byte free."""

import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.aged import aged
from tests.support.commands import Result, program
from tests.support.tables import data_files, indexes

CTINGEST = f"{shlex.quote(sys.executable)} -m ctingest"
MOUNT = "mount -t tmpfs -o size=4m tmpfs disk"


@pytest.fixture
def on_full_disk():
    """Run a shell command while the table `ct` is at `disk/ct`, on a small disk of its own."""
    shell = [program("unshare"), "--map-root-user", "--mount", "sh", "-c"]
    Path("disk").mkdir()
    if subprocess.run([*shell, MOUNT], capture_output=True).returncode:
        pytest.skip("this user may not mount a file system in a namespace")

    def run(command):
        script = f"""
            {MOUNT} && mv ct disk/
            cat /dev/zero >disk/filler 2>/dev/null
            {command}
            code=$?
            cp -a disk/ct ct && exit $code
        """
        done = subprocess.run([*shell, script], capture_output=True, text=True, timeout=120)
        return Result(done.returncode, done.stdout, done.stderr)

    return run


@pytest.fixture
def log(serve):
    return serve(aged((200, 100), (20, 1)))


def test_optimize_makes_room_for_the_file_that_it_has_to_rewrite(cli, log, on_full_disk):
    run = ("run", "--log", log.url, "--from", 0, "--table", "ct", "--columns", "seen,as_der")
    cli(*run, "--to", 190)
    cli(*run)
    result = on_full_disk(
        f"{CTINGEST} optimize --table disk/ct --keep 30d --vacuum --retention 0 --json"
    )
    assert result.code == 0, result
    assert (result.json["deleted"], result.spans("given_up")) == (200, [(0, 200)])
    assert (result.json["vacuumed"], len(list(Path("ct").glob("*.parquet")))) == (2, 1)
    assert indexes("ct") == list(range(200, 220))


@pytest.fixture
def many_old_files(cli, serve, fill):
    """The table remembers its period, and the commit that applies it needs several blocks."""
    log = serve(aged(*((1, days) for days in range(140, 39, -1)), (9, 1)))
    fill(log, "ct", (0, 1))
    cli("optimize", "--table", "ct", "--keep", "30d")
    fill(log, "ct", (1, 105))
    return log


def test_optimize_has_room_for_a_commit_that_removes_many_files(many_old_files, on_full_disk):
    result = on_full_disk(f"{CTINGEST} optimize --table disk/ct --vacuum --retention 0")
    assert result.code == 0, result
    assert (indexes("ct"), len(data_files("ct"))) == (list(range(101, 105)), 1)


def test_a_follower_gives_up_old_rows_and_stores_new_ones(many_old_files, on_full_disk):
    result = on_full_disk(f"""
        {CTINGEST} follow --table disk/ct --from 0 --commit-every 0 --poll 0.1 &
        for _ in $(seq 600); do
            grep -qs -e -000000000110- disk/ct/_delta_log/*.json && break
            sleep 0.1
        done
        kill $! && wait $!
    """)
    assert result.code == 0, result
    assert indexes("ct") == list(range(101, 110))
