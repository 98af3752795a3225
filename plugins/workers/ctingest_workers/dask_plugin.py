"""The `dask` plugin: the workers of an existing cluster."""

import ctingest


@ctingest.hookimpl
def ctingest_options() -> list[ctingest.Option]:
    text = "use the workers of this Dask scheduler"
    return [ctingest.Option("scheduler", text, "ADDRESS", topic="scaling", group="executor")]


@ctingest.hookimpl
def ctingest_executor(settings: ctingest.Settings) -> ctingest.Executor | None:
    if not settings["scheduler"]:
        return None
    try:
        from ctingest_workers.cluster import Cluster
    except ImportError:
        raise ctingest.UsageError(
            "--scheduler needs Dask", remedy="install the `dask` extra"
        ) from None
    return Cluster(settings["scheduler"], min(max(settings["retry-for"], 1), 10))
