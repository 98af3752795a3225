"""Tasks that wait, each on its own condition, for a share of something."""

from collections.abc import Callable

import trio


class WaitQueue:
    def __init__(self) -> None:
        self._waiting: dict[trio.Event, tuple[bool, Callable[[], bool]]] = {}

    def __bool__(self) -> bool:
        return bool(self._waiting)

    async def until(self, take: Callable[[], bool], *, goes_last: bool = False) -> None:
        """Wait until `take` succeeds. It may have done so even if the wait is cancelled."""
        if take():
            return
        taken = trio.Event()
        self._waiting[taken] = goes_last, take
        try:
            await taken.wait()
        finally:
            self._waiting.pop(taken, None)

    def wake(self) -> None:
        """Let each task try again, in order of arrival."""
        if not self._waiting:
            return
        for taken, (_, take) in sorted(self._waiting.items(), key=lambda item: item[1][0]):
            if take():
                del self._waiting[taken]
                taken.set()
