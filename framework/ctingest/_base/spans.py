"""Spans of entries, and the canonical URL of a log."""

import re
from dataclasses import dataclass

MAX_INDEX = 2**63 - 1
"""The upper limit of an index, which a 64-bit integer can hold."""

_ORIGIN = re.compile(r"[A-Za-z][A-Za-z0-9+.-]*://[^/]*")


@dataclass(frozen=True, order=True, slots=True)
class Span:
    """Consecutive entries of one log. `len` gives their number."""

    source_url: str
    """The log."""
    start: int
    """The first index."""
    stop: int
    """One past the last index."""

    def __len__(self) -> int:
        return max(0, self.stop - self.start)

    def __str__(self) -> str:
        return f"{self.source_url} [{self.start}, {self.stop})"


def canonical_url(url: str) -> str:
    """The form in which logs' URLs are compared: the host in lower case, and no trailing slash."""
    origin = _ORIGIN.match(url)
    if origin is None:
        return url
    return origin[0].lower() + url[origin.end() :].rstrip("/")
