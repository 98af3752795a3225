"""Which workers there are, which logs each is on, and its share of each log's connections."""

import math
from collections import Counter, defaultdict
from collections.abc import Mapping

import trio

from ctingest._base.errors import Error
from ctingest._tasks.runner import TASKS_AT_ONCE, Limits, Performer
from ctingest._workers.protocol import Share
from ctingest._workers.remote import Remote

Hand = Performer | Remote


class Roster:
    def __init__(self, limits: Limits, most: Mapping[str, float], patience: float) -> None:
        """`most` is how many workers each log can use.

        A silent worker is waited for `patience` seconds, and so is a first one when none is left.
        """
        self.limits = limits
        self.slots: dict[Hand, trio.CapacityLimiter] = {}
        self._most, self.patience = most, patience
        self._on: dict[str, list[Hand]] = defaultdict(list)
        self._load: Counter[Hand] = Counter()
        self._changed = trio.Event()
        self._closed_by: Error | None = None

    def add(self, hand: Hand) -> None:
        self.slots[hand] = trio.CapacityLimiter(TASKS_AT_ONCE)
        self._announce()

    def remove(self, hand: Hand) -> None:
        self.slots.pop(hand, None)
        self._announce()

    def is_busy_with(self, log: str) -> bool:
        return bool(self._on[log])

    def recruit(self, log: str) -> Hand | None:
        """Put the least busy of the other workers on a log, if it can use one more."""
        free = [hand for hand in self.slots if hand not in self._on[log]]
        if not free or len(self._on[log]) >= self._most.get(log, math.inf):
            return None
        self._on[log].append(hand := min(free, key=self._load.__getitem__))
        self._load[hand] += 1
        self._share_out(log)
        return hand

    def release(self, log: str, hand: Hand) -> None:
        self._on[log].remove(hand)
        self._load[hand] -= 1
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
        for hand in self._on[log]:
            if isinstance(hand, Remote):
                hand.post.send(Share(log, 1 / len(self._on[log])))

    def _announce(self) -> None:
        self._changed.set()
        self._changed = trio.Event()
