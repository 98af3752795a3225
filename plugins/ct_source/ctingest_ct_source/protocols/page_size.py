"""Learning how many entries an RFC 6962 log gives at once."""

import math
from collections import deque

LARGEST = 1024

_PROBE_EVERY = 64


class PageSize:
    """Logs cap their pages, change the cap, and may cut a page at the next multiple of it."""

    def __init__(self, largest: int) -> None:
        self.cap = self._largest = largest
        self._short: deque[tuple[int, int]] = deque(maxlen=3)
        self._until_probe = _PROBE_EVERY

    def cut(self, start: int, stop: int) -> int:
        """Where the page that begins at `start` should end."""
        end = start - start % self.cap + self.cap
        self._until_probe -= 1
        if self._until_probe <= 0 and 2 * self.cap <= self._largest:
            # Now and then ask for two pages, to notice if the cap has risen.
            self._until_probe = _PROBE_EVERY
            end += self.cap
        return min(stop, end)

    def learn(self, start: int, asked: int, got: int) -> None:
        if got > self.cap:
            self.cap, self._until_probe = got, 0
            self._short.clear()
        elif got < asked:
            self._short.append((got, start + got))
        if len(self._short) == self._short.maxlen:
            lengths, ends = zip(*self._short, strict=True)
            longest, common = max(lengths), math.gcd(*ends)
            # Pages of differing lengths that all end on multiples of one number were cut there.
            was_cut = lengths.count(longest) == 1 and longest <= common <= self._largest
            self.cap = common if was_cut else longest
