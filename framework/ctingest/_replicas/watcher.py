"""Watching a table for commits, from this process and from others."""

import trio

from ctingest._base.errors import Error
from ctingest._replicas.registry import Keys
from ctingest._sink.handle import SinkHandle


class TableWatcher:
    def __init__(self, table: SinkHandle, interval: float) -> None:
        self.table, self._interval = table, interval
        self.stored: Keys = {}
        self.error: Error | None = None
        """Why `stored` may be out of date."""
        self.refreshed = trio.Event()
        """Set by the next refresh."""
        self._is_due = trio.Event()

    def wake(self) -> None:
        self._is_due.set()

    async def run(self) -> None:
        while True:
            with trio.move_on_after(self._interval):
                await self._is_due.wait()
            self._is_due = trio.Event()
            await self.refresh()

    async def refresh(self) -> None:
        try:
            self.stored, self.error = await self.table.coverage(), None
        except Error as error:
            self.error = error
        self.refreshed.set()
        self.refreshed = trio.Event()
