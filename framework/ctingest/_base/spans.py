"""How logs and their positions are named."""

import re
from dataclasses import dataclass

MAX_INDEX = 2**63 - 1

_ORIGIN = re.compile(r"[A-Za-z][A-Za-z0-9+.-]*://[^/]*")


@dataclass(frozen=True, order=True, slots=True)
class Span:
    """The entries of one log from `start` up to, but without, `stop`."""

    source_url: str
    start: int
    stop: int

    def __len__(self) -> int:
        return max(0, self.stop - self.start)

    def __str__(self) -> str:
        return f"{self.source_url} [{self.start}, {self.stop})"


def canonical_url(url: str) -> str:
    """The spelling by which logs are compared: host in lower case, no trailing slash."""
    origin = _ORIGIN.match(url)
    if origin is None:
        return url
    return origin[0].lower() + url[origin.end() :].rstrip("/")
