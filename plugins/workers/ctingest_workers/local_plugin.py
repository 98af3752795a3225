"""The `workers` plugin: processes on this machine."""

import ctingest
from ctingest.values import count


@ctingest.hookimpl
def ctingest_options() -> list[ctingest.Option]:
    text = "work in at most N processes (default: one for each core, for large jobs)"
    return [ctingest.Option("workers", text, "N", count, topic="scaling", group="executor")]


@ctingest.hookimpl
def ctingest_executor(settings: ctingest.Settings) -> ctingest.Executor | None:
    if settings.get("scheduler"):
        return None
    from ctingest_workers.processes import Processes

    return Processes(settings["workers"])
