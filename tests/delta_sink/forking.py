"""Running many commands that are killed, without paying for the start of each."""

import subprocess
import sys
from contextlib import contextmanager

_LOOP = """
import importlib, os, sys
import ctingest

# Loaded but not used, so that no library has a thread yet.
import httpcore, numpy.ma
for name in sys.argv[1:]:
    importlib.import_module(name)
ctingest.Client().plugins()
ctingest._base.tuning.block_pandas_import()

results, sys.stdout = sys.stdout, sys.stderr
for line in sys.stdin:
    if not (child := os.fork()):
        step, *words = line.split()
        kill_at(int(step))
        os._exit(ctingest.main(words))
    print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), file=results, flush=True)
"""
_MODULES = (
    "ctingest_ct_source.source.connection",
    "ctingest_delta_sink.sink",
    "ctingest_staging.planner",
)


@contextmanager
def forking(killer, *modules):
    """Yields `run(step, *words)`, which runs a command in a fork and returns its exit code.

    `killer` is source code that defines `kill_at(step)`. The `modules` are imported only once.
    """
    command = [sys.executable, "-c", killer + _LOOP, *_MODULES, *modules]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, text=True, **pipes) as parent:

        def run(step, *words):
            print(step, *words, file=parent.stdin, flush=True)
            return int(parent.stdout.readline())

        yield run
