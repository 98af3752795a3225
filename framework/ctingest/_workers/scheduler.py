"""Which workers there are, which logs each is on, and its share of each log's connections."""

import math
from collections import Counter, defaultdict
from collections.abc import Mapping

import trio

from ctingest._base.errors import Error
from ctingest._tasks.runner import TASKS_AT_ONCE, Limits, TaskRunner
from ctingest._workers.protocol import Share
from ctingest._workers.remote import RemoteWorker

Worker = TaskRunner | RemoteWorker


class WorkerScheduler:
    def __init__(self, limits: Limits, most: Mapping[str, float], patience: float) -> None:
        """`most` is how many workers each log can use.

        A silent worker is waited for `patience` seconds, and so is a first one when none is left.
        """
        self.limits = limits
        self.slots: dict[Worker, trio.CapacityLimiter] = {}
        self._most, self.patience = most, patience
        self._on: dict[str, list[Worker]] = defaultdict(list)
        self._load: Counter[Worker] = Counter()
        self._changed = trio.Event()
        self._closed_by: Error | None = None

    def add(self, worker: Worker) -> None:
        self.slots[worker] = trio.CapacityLimiter(TASKS_AT_ONCE)
        self._announce()

    def remove(self, worker: Worker) -> None:
        self.slots.pop(worker, None)
        self._announce()

    def is_busy_with(self, log: str) -> bool:
        return bool(self._on[log])

    def assign(self, log: str) -> Worker | None:
        """Put the least busy of the other workers on a log, if it can use one more."""
        free = [worker for worker in self.slots if worker not in self._on[log]]
        if not free or len(self._on[log]) >= self._most.get(log, math.inf):
            return None
        self._on[log].append(worker := min(free, key=self._load.__getitem__))
        self._load[worker] += 1
        self._share_out(log)
        return worker

    def release(self, log: str, worker: Worker) -> None:
        self._on[log].remove(worker)
        self._load[worker] -= 1
        self._share_out(log)
        self._announce()

    async def changed(self) -> None:
        if self._closed_by:
            raise self._closed_by
        with trio.move_on_after(math.inf if self.slots else self.patience):
            return await self._changed.wait()
        raise Error(
            f"there has been no free worker for {self.patience:g} s; start some, and run the same "
            "command again to carry on"
        )

    def close(self, reason: Error) -> None:
        """No more workers will come."""
        self._closed_by = reason
        self._announce()

    def _share_out(self, log: str) -> None:
        for worker in self._on[log]:
            if isinstance(worker, RemoteWorker):
                worker.post.send(Share(log, 1 / len(self._on[log])))

    def _announce(self) -> None:
        self._changed.set()
        self._changed = trio.Event()
