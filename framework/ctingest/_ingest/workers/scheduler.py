"""Assigning workers to logs, and dividing each log's connections among them."""

import math
from collections import Counter, defaultdict
from collections.abc import Mapping

import trio

from ctingest._base.errors import Error
from ctingest._ingest.runner import MAX_CONCURRENT_TASKS, Limits, TaskRunner
from ctingest._ingest.workers.protocol import Share
from ctingest._ingest.workers.remote import RemoteWorker

Worker = TaskRunner | RemoteWorker


class WorkerScheduler:
    def __init__(self, limits: Limits, max_workers: Mapping[str, float], timeout: float) -> None:
        """`max_workers` is for each log. With no worker left, it waits `timeout` for one."""
        self.limits = limits
        self.slots: dict[Worker, trio.CapacityLimiter] = {}
        self._max_workers, self._timeout = max_workers, timeout
        self._assigned: dict[str, list[Worker]] = defaultdict(list)
        self._load: Counter[Worker] = Counter()
        self._changed = trio.Event()
        self._closed_by: Error | None = None

    def add(self, worker: Worker) -> None:
        self.slots[worker] = trio.CapacityLimiter(MAX_CONCURRENT_TASKS)
        self._notify()

    def remove(self, worker: Worker) -> None:
        self.slots.pop(worker, None)
        self._notify()

    def is_busy_with(self, log: str) -> bool:
        return bool(self._assigned[log])

    def assign(self, log: str) -> Worker | None:
        """Assign the least busy of the other workers to a log, if the log can use one more."""
        assigned = self._assigned[log]
        free = [worker for worker in self.slots if worker not in assigned]
        if not free or len(assigned) >= self._max_workers.get(log, math.inf):
            return None
        assigned.append(worker := min(free, key=self._load.__getitem__))
        self._load[worker] += 1
        self._divide_connections(log)
        return worker

    def release(self, log: str, worker: Worker) -> None:
        self._assigned[log].remove(worker)
        self._load[worker] -= 1
        self._divide_connections(log)
        self._notify()

    async def wait_for_change(self) -> None:
        if self._closed_by:
            raise self._closed_by
        with trio.move_on_after(math.inf if self.slots else self._timeout):
            return await self._changed.wait()
        raise Error(
            f"there has been no free worker for {self._timeout:g} s",
            remedy="start some, and run the same command again to continue",
        )

    def close(self, reason: Error) -> None:
        """No more workers will be added."""
        self._closed_by = reason
        self._notify()

    def _divide_connections(self, log: str) -> None:
        for worker in self._assigned[log]:
            if isinstance(worker, RemoteWorker):
                worker.channel.send(Share(log, 1 / len(self._assigned[log])))

    def _notify(self) -> None:
        self._changed.set()
        self._changed = trio.Event()
