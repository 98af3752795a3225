"""Progress of long work, on standard error."""

import logging
import sys
import threading
import time
from contextvars import copy_context
from datetime import timedelta
from itertools import count

from ctingest._base.backoff import Backoff
from ctingest._base.console import current_console, logger


class Progress:
    """While entered, shows a bar on a terminal, and an occasional line elsewhere.

    Set `total` once it is known, and add to `done`. Work that ends quickly shows nothing.
    """

    def __init__(self, doing: str, total: int | None = None) -> None:
        self.doing, self.total, self.done = doing, total, 0
        self._began = time.monotonic()
        self._ended = threading.Event()
        self._thread = threading.Thread(target=copy_context().run, args=[self._show], daemon=True)

    def __enter__(self) -> "Progress":
        # Starting a thread is a good part of a server's lookup, which shows nothing.
        if logger.isEnabledFor(logging.INFO):
            self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._ended.set()
        if self._thread.is_alive():
            self._thread.join()

    def _show(self) -> None:
        console = current_console()
        wants_bar = console and console.is_shown and console.threshold <= logging.INFO
        if not (console and wants_bar and not console.as_json and sys.stderr.isatty()):
            self._log_lines()
        elif not self._ended.wait(0.5):
            self._draw_bar()

    def _log_lines(self) -> None:
        intervals = Backoff(15 if self.total is None else 2, 60)
        for line in count(1):
            if self._ended.wait(intervals.delay(line)):
                return
            logger.info("%s: %s", self.doing, self._summary())

    def _draw_bar(self) -> None:
        from rich import console, progress

        with progress.Progress(
            progress.TextColumn(self.doing, markup=False),
            progress.BarColumn(bar_width=None),
            progress.TextColumn("{task.fields[summary]}", markup=False),
            console=console.Console(stderr=True, soft_wrap=True),
            transient=True,
            redirect_stdout=False,
            auto_refresh=False,
        ) as bar:
            task = bar.add_task("", total=None, summary="")
            while not self._ended.is_set():
                bar.update(task, total=self.total, completed=self.done, summary=self._summary())
                bar.refresh()
                self._ended.wait(0.2)

    def _summary(self) -> str:
        elapsed = time.monotonic() - self._began
        if not self.total:
            return f"{elapsed:.0f} s so far"
        summary = f"{self.done:,} of {self.total:,}"
        if self.done:
            rate = self.done / elapsed
            left = min((self.total - self.done) / rate, 1e10)
            summary += f", {rate:,.0f} a second, {timedelta(seconds=round(left))} left"
        return summary
