"""`ctingest status`: for each log, its size, what is stored, the holes, and the lag."""

import shutil
import sys
from collections.abc import Iterator
from dataclasses import dataclass

import trio

from ctingest._base.console import Progress, logger
from ctingest._base.errors import Error, UsageError
from ctingest._base.spans import Span
from ctingest._plugin.command import Context, Report
from ctingest.coverage import IndexSet
from ctingest.jobs import open_job


@dataclass
class _Status:
    url: str
    held: IndexSet
    size: int | None = None
    error: str | None = None

    def as_json(self) -> dict[str, object]:
        start, stop = self.held.bounds if self.held else (0, 0)
        return {
            "source_url": self.url,
            "tree_size": self.size,
            "start": start,
            "stop": stop,
            "stored": len(self.held),
            "missing": stop - start - len(self.held),
            "lag": None if self.size is None else max(0, self.size - stop),
            "error": self.error,
        }

    def lines(self, width: int) -> Iterator[str]:
        figures = self.as_json()
        size, lag = (
            ("unknown" if figures[k] is None else f"{figures[k]:,}") for k in ("tree_size", "lag")
        )
        yield str(Span(self.url, *self.held.bounds)) if self.held else f"{self.url} has no rows"
        yield f"  size {size}, stored {len(self.held):,}, missing {figures['missing']:,}, lag {lag}"
        if self.held:
            yield f"  |{bar(self.held, self.size or 0, width)}|"


def bar(held: IndexSet, size: int, width: int) -> str:
    """From the lowest stored index to the head. A cell is full only if none of it is missing."""
    start, top = held.bounds
    length = max(size, top) - start
    cells = []
    for cell in range(width):
        low = start + length * cell // width
        high = max(start + length * (cell + 1) // width, low + 1)
        wanted = IndexSet.spanning(low, min(high, top))
        found = len(wanted & held)
        cells.append("·" if not wanted else "█" if found == len(wanted) else "▒" if found else " ")
    return "".join(cells)


def run(context: Context) -> Report:
    found = trio.run(_look, context)
    width = min(max(shutil.get_terminal_size().columns - 4, 20), 100)
    lines = [line for status in found for line in status.lines(width)]
    if any(status.held for status in found):
        lines.append("  █ stored   ▒ has holes   blank: missing   · lag")
    if not (getattr(sys.stdout, "encoding", None) or "utf").lower().startswith("utf"):
        lines = [line.translate(str.maketrans("█▒·", "#+.")) for line in lines]
    errors = [status.error for status in found if status.error]
    for error in errors[1:]:
        logger.error("%s", error)
    return Report({"logs": [status.as_json() for status in found]}, lines, next(iter(errors), None))


async def _look(context: Context) -> list[_Status]:
    async with open_job(context) as job:

        async def ask(status: _Status) -> None:
            try:
                status.size = await job.connection.size(status.url)
            except UsageError:
                raise
            except Error as error:
                status.error = str(error)

        with Progress("Asking the logs"):
            named = await job.connection.select(context.settings["log"])
            held = await job.coverage()
            found = [
                _Status(u, held.get(u, IndexSet.spanning())) for u in sorted(set(named) or held)
            ]
            async with trio.open_nursery() as nursery:
                for status in found:
                    nursery.start_soon(ask, status)
        if not found:
            logger.warning("%s has no rows; start a log with --log URL --last 10000", job.sink.url)
    return found
