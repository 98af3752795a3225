import os
import pty
import subprocess
from pathlib import Path

import pytest

from tests.support.commands import program

START = {
    "bash": (["--norc", "-i"], "source ./script"),
    "zsh": (["-f", "-i"], 'autoload -U compinit; compinit -uD; eval "$(cat script)"'),
}


@pytest.mark.timeout(60)
@pytest.mark.parametrize("shell", START)
@pytest.mark.parametrize(
    ("typed", "completed"),
    [
        ("catalog deta", "catalog detach"),
        ("run --staging-p", "run --staging-path"),
        ("merge --strategy me", "merge --strategy merge-into"),
        ("run --config scr", "run --config script"),
    ],
)
def test_tab_completes_in_a_real_shell(cli, shell, typed, completed):
    Path("script").write_text(cli("completion", shell).out)
    flags, setup = START[shell]
    ours, theirs = pty.openpty()
    streams = {"stdin": theirs, "stdout": theirs, "stderr": theirs}
    environment = {"PATH": os.environ["PATH"], "HOME": os.getcwd(), "TERM": "xterm"}
    command = [program(shell), *flags]
    with subprocess.Popen(command, env=environment, start_new_session=True, **streams) as process:

        def enter(line):
            os.write(ours, f"{line}\n".encode())
            shown = b""
            while b"<42>" not in shown:
                shown += os.read(ours, 4096)

        try:
            enter(f'ctingest() {{ echo "$*" > words; }}; {setup}; PS1="<$((6 * 7))>"')
            os.write(ours, f"ctingest {typed}\t\nexit\n".encode())
            os.close(theirs)
            with open(ours, "rb", buffering=0) as screen, pytest.raises(OSError, match="Input"):
                screen.readall()
        finally:
            process.kill()
    assert Path("words").read_text() == f"{completed}\n"
