"""A command that runs in the background, and what it has used so far. Linux only."""

import os
import re
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


class Process:
    def __init__(self, child: subprocess.Popen[bytes]) -> None:
        self._child = child

    def check_running(self) -> None:
        assert self._child.poll() is None, f"{self._child.args} has stopped"

    def cpu(self) -> float:
        """In seconds, of all its threads and of the child processes that have ended."""
        ticks = self._read("stat").rpartition(")")[2].split()[11:15]
        return sum(map(int, ticks)) / os.sysconf("SC_CLK_TCK")

    def memory(self) -> int:
        return self._figure("status", "VmRSS") * 1024

    def bytes_written(self) -> int:
        """To any file. What is sent to a socket is not counted."""
        return self._figure("io", "wchar")

    def _read(self, name: str) -> str:
        return Path(f"/proc/{self._child.pid}/{name}").read_text()

    def _figure(self, name: str, key: str) -> int:
        return int(re.findall(rf"{key}:\s*(\d+)", self._read(name))[0])


@contextmanager
def running(python: str, folder: Path, *words: object) -> Iterator[Process]:
    command = [python, "-m", "ctingest", *map(str, words), "-q"]
    with subprocess.Popen(command, cwd=folder) as child:
        try:
            yield Process(child)
        finally:
            child.terminate()
