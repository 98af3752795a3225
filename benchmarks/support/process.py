"""A command that runs in the background, and what it has used so far. Linux only."""

import os
import re
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path


class Process:
    def __init__(self, pid: int) -> None:
        self.pid = pid

    def family(self) -> list["Process"]:
        """Itself and its descendants."""
        listed = (_text(path) for path in Path(f"/proc/{self.pid}/task").glob("*/children"))
        children = (Process(int(pid)) for text in listed for pid in text.split())
        return [self, *(each for child in children for each in child.family())]

    def check_running(self) -> None:
        state = self._read("stat").rpartition(")")[2].split()[:1]
        assert state not in ([], ["Z"]), f"process {self.pid} has stopped"

    def cpu(self) -> float:
        """In seconds, of all its threads and of the child processes that have ended."""
        ticks = self._read("stat").rpartition(")")[2].split()[11:15]
        return sum(map(int, ticks)) / os.sysconf("SC_CLK_TCK")

    def memory(self) -> int:
        return self._figure("status", "VmRSS") * 1024

    def own_memory(self) -> int:
        """With only its share of the pages that other processes map too, such as libraries."""
        return self._figure("smaps_rollup", "Pss") * 1024

    def bytes_written(self) -> int:
        """To any file. What is sent to a socket is not counted."""
        return self._figure("io", "wchar")

    def _read(self, name: str) -> str:
        return _text(Path(f"/proc/{self.pid}/{name}"))

    def _figure(self, name: str, key: str) -> int:
        return sum(map(int, re.findall(rf"\b{key}:\s*(\d+)", self._read(name))))


def _text(path: Path) -> str:
    """It is empty if the process or the thread has ended."""
    with suppress(FileNotFoundError, ProcessLookupError):
        return path.read_text()
    return ""


@contextmanager
def running(python: str, folder: Path, *words: object) -> Iterator[Process]:
    command = [python, "-m", "ctingest", *map(str, words), "-q"]
    with subprocess.Popen(command, cwd=folder) as child:
        try:
            yield Process(child.pid)
        finally:
            child.terminate()
