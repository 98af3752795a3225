"""Remembering which certificates a client was sent lately, in 8 bytes each."""

import time
from collections import deque
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

_MEMORY, _PERIOD = 900.0, 15.0


class RecentCertificates:
    def __init__(self) -> None:
        self._newest: set[int] = set()
        self._added_at = self._began_at = time.monotonic()
        self._earlier: deque[tuple[float, NDArray[np.int64]]] = deque()
        """For each period, when its last hash was added, and its hashes in order."""

    def add(self, identities: Sequence[str | None]) -> NDArray[np.bool_]:
        """For each, whether it is new. One that is empty always is."""
        self._age(now := time.monotonic())
        # Python's hash has a secret key, so no certificate can be made to hide another.
        hashes = np.array([hash(each) for each in identities], np.int64)
        is_new = np.ones(len(hashes), bool)
        for _, known in self._earlier:
            is_new &= known.take(known.searchsorted(hashes), mode="clip") != hashes
        for at, value in enumerate(hashes.tolist()):
            if is_new[at] and identities[at]:
                is_new[at], self._added_at = value not in self._newest, now
                self._newest.add(value)
        return is_new

    def _age(self, now: float) -> None:
        if now - self._began_at >= _PERIOD:
            if self._newest:
                self._earlier.append((self._added_at, np.array(sorted(self._newest), np.int64)))
            self._newest, self._began_at = set(), now
        while self._earlier and now - self._earlier[0][0] > _MEMORY:
            self._earlier.popleft()
