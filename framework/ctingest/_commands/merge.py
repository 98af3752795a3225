"""`ctingest merge`: move staged rows into the main table."""

import threading
from dataclasses import asdict
from functools import partial

import trio

from ctingest._command import Context, Report
from ctingest._console import Progress, counted, log
from ctingest._errors import Error, UsageError
from ctingest._signals import stoppable
from ctingest._wiring import find_merger, find_route, find_source


def run(context: Context) -> Report:
    route = find_route(context)
    if route.staging is None:
        raise UsageError("merge needs the staging table; name it with --staging-path URI")
    merger = find_merger(context, route, find_source(context))
    route = merger.pair()
    interrupted = threading.Event()

    def checkpoint() -> None:
        if interrupted.is_set():
            raise Error("interrupted; staging is intact, so run the same command to carry on")

    with Progress("Merging", 0) as progress:
        work = partial(trio.to_thread.run_sync, merger.merge, progress, checkpoint)
        merged = trio.run(stoppable, work, interrupted.set)
    if merged.inserted or merged.skipped:
        log.info(
            "Merged into %s: %s inserted, %s skipped as already there",
            route.main,
            counted(merged.inserted, "row"),
            f"{merged.skipped:,}",
        )
    return Report(asdict(merged))
