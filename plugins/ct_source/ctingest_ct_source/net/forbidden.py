"""Telling the two meanings of HTTP 403 apart.

A firewall answers 403 to a client that is too fast, and an object store answers 403 for a file
that it lacks. For a file that must exist, the first is assumed until it is ruled out.
"""

# A file is lost if it is refused this many times, and other requests succeed in between.
_REFUSALS_OF_A_LOST_FILE = 3
_MAX_PATHS = 4096


class ForbiddenPaths:
    def __init__(self) -> None:
        self._successes = 0
        # For each path: its refusals, and the number of all successes at the last one.
        self._refused: dict[str, tuple[int, int]] = {}

    def served(self, path: str) -> None:
        self._successes += 1
        self._refused.pop(path, None)

    def is_throttling(self, path: str) -> bool:
        """Record a 403 for a path that must exist, and return whether it means "too fast"."""
        refusals, successes = self._refused.pop(path, (0, -1))
        if successes != self._successes:
            refusals += 1
        self._refused[path] = refusals, self._successes
        if len(self._refused) > _MAX_PATHS:
            del self._refused[next(iter(self._refused))]
        return refusals < _REFUSALS_OF_A_LOST_FILE
