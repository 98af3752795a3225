"""Starting a Python process that ends with its parent, however that ends."""

import os
import subprocess
import sys
import threading
from collections.abc import Callable, Collection, Mapping

import trio

from ctingest import Context

_STDERR = 2
# Any other setting, such as a staging table in the config file, is for other commands.
_CORE_SETTINGS = ("plugin", "no-plugin", "log-list")
_PLUGIN_TOPICS = ("", "storage", "fetching")


async def start_child(
    program: str, descriptors: Collection[int], variables: Mapping[str, str] | None = None
) -> trio.Process:
    """Run Python code, with the numbers of the descriptors as its arguments.

    Its standard input is a pipe that is never written, for `end_with_parent`.
    """
    inherited = {k: v for k, v in os.environ.items() if not k.startswith("CTINGEST_")}
    count = len(descriptors) + 1
    prelude = f"import sys\nsys.argv, sys.path[:] = sys.argv[:{count}], sys.argv[{count}:]\n"
    with trio.CancelScope(shield=True):
        return await trio.lowlevel.open_process(
            [sys.executable, "-Pc", prelude + program, *map(str, descriptors), *sys.path],
            stdin=subprocess.PIPE,
            stdout=_STDERR,  # a plugin may print
            pass_fds=list(descriptors),
            env={**inherited, **(variables or {})},
            start_new_session=True,  # Ctrl-C is for the parent
        )
    raise AssertionError("a shielded scope is not cancelled")


async def kill_child(process: trio.Process) -> None:
    assert process.stdin is not None
    with trio.CancelScope(shield=True):
        process.kill()
        await process.wait()
        await process.stdin.aclose()


def end_with_parent(clean_up: Callable[[], None] = lambda: None) -> None:
    """In the child: exit as soon as the parent is gone, whatever the other threads are doing."""

    def wait() -> None:
        os.read(0, 1)
        clean_up()
        os._exit(1)

    threading.Thread(target=wait, name="parent", daemon=True).start()


def settings_for_child(context: Context, also: Collection[str] = ()) -> dict[str, object]:
    """The arguments of a `Client` that opens the same table. They can hold secrets."""
    options = (offer.value for offer in context.plugins.collect("options"))
    names = {*_CORE_SETTINGS, *also, *context.settings.nearest("table", "sink")}
    names |= {each.name for each in options if each.topic in _PLUGIN_TOPICS}
    given = context.settings.unparsed
    chosen = {name.replace("-", "_"): given[name] for name in names & given.keys()}
    return {**chosen, "config": os.devnull}
