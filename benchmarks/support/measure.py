"""Running a program and reading what it cost."""

import json
import math
import os
import platform
import re
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

# Linux starts a child's peak memory at its parent's, and ours holds a whole log. So a small
# process in between starts the program, and reports on it.
_LAUNCHER = """
import json, resource, subprocess, sys, time
report, until, *command = sys.argv[1:]
began = time.monotonic()
with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as child:
    said, stopped = [], False
    for line in child.stderr:
        said.append(line)
        if until and until in line and not stopped:
            stopped = True
            child.terminate()
if not stopped and (until or child.returncode):
    sys.exit("".join(said[-20:]))
usage = resource.getrusage(resource.RUSAGE_CHILDREN)
figures = [usage.ru_utime + usage.ru_stime, time.monotonic() - began, usage.ru_maxrss * 1024]
with open(report, "w") as file:
    json.dump(figures, file)
"""


@dataclass(frozen=True)
class Cost:
    cpu: float
    """Seconds, of the program and all its processes."""
    wall: float
    peak: int
    """Bytes, of the largest process."""
    output: str


def measure(*command: object, until: str = "") -> Cost:
    """Run a command to its end, or `until` it says so on standard error."""
    environment = {k: v for k, v in os.environ.items() if not k.startswith("CTINGEST_")}
    environment.pop("PYTHONDONTWRITEBYTECODE", None)
    with tempfile.TemporaryDirectory() as folder:
        report = Path(folder, "cost.json")
        launcher = [sys.executable, "-S", "-c", _LAUNCHER, report, until, *map(str, command)]
        output = subprocess.check_output(launcher, cwd=folder, env=environment, text=True)
        return Cost(*json.loads(report.read_text()), output)


def ctingest(*words: object, python: str = sys.executable) -> Cost:
    return measure(python, "-m", "ctingest", *words)


def machine() -> str:
    cpuinfo = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.*)", cpuinfo.read_text()) if cpuinfo.exists() else None
    name = model[1] if model else platform.machine()
    return f"{os.cpu_count()} cores of {name}, Python {platform.python_version()}"


def report(what: str, value: float, *, least: float = 0, most: float = math.inf) -> None:
    """Print a figure, and whether it meets its target if it has one."""
    target = f"at least {least}" if least else f"at most {most}"
    verdict = f" ({target}: {'met' if least <= value <= most else 'MISSED'})"
    print(f"{what}: {value:.2f}{verdict if least or most < math.inf else ''}", flush=True)
