"""A log's identity, its canonical URL, and the paths of its tiles."""

import base64
import hashlib
import ipaddress
import re
from collections.abc import Iterable
from dataclasses import dataclass
from urllib.parse import urlsplit

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from ctingest import UsageError, canonical_url

TILE_WIDTH = 256

_ENDPOINT = re.compile(r"(/ct/v1(/get-[a-z-]+)?|/checkpoint)/*$", re.IGNORECASE)


@dataclass(frozen=True)
class Log:
    url: str
    name: str
    tiled: bool
    key: bytes | None = None
    """The public key, in DER."""
    merge_delay: int | None = None
    """The most seconds between an entry's timestamp and its place in the tree."""
    is_read_only: bool = False
    """Whether it has stopped taking entries, and so need not sign new heads."""

    @property
    def assumed_merge_delay(self) -> int:
        """The merge delay, or else the longest that the log's kind is allowed."""
        if self.merge_delay is not None:
            return self.merge_delay
        return 60 if self.tiled else 86_400

    def links(self, indexes: NDArray[np.int64]) -> pa.Array:
        """Where each entry can be fetched again."""
        if not self.tiled:
            text, prefix = (
                pa.array(indexes).cast(pa.string()),
                f"{self.url}/ct/v1/get-entries?start=",
            )
            return pc.binary_join_element_wise(prefix, text, "&end=", text, "")
        tiles, positions = np.unique(indexes // TILE_WIDTH, return_inverse=True)
        return pa.array([f"{self.url}/{tile_path('data', n)}" for n in tiles.tolist()]).take(
            positions
        )


def names_by_url_and_id(logs: Iterable[Log]) -> dict[str, str]:
    """An id is the hash of the log's key in base64, by which an SCT refers to it."""
    names = {}
    for log in logs:
        if log.name != log.url.partition("://")[2]:
            names[log.url] = log.name
        if log.key:
            names[base64.b64encode(hashlib.sha256(log.key).digest()).decode()] = log.name
    return names


def tile_path(level: int | str, number: int, width: int = TILE_WIDTH) -> str:
    """Tile 1234067 is `x001/x234/067`, and a partial one ends in `.p/WIDTH`."""
    *upper, last = (group.zfill(3) for group in f"{number:,}".split(","))
    partial = f".p/{width}" if width < TILE_WIDTH else ""
    return f"tile/{level}/{''.join(f'x{group}/' for group in upper)}{last}{partial}"


def log_url(text: str) -> str:
    """The canonical form of a log's URL, from any that people type or paste."""
    typed = text.strip()
    try:
        parts = urlsplit(typed if "://" in typed else f"//{typed}")
        host, port = parts.hostname, parts.port
        if not host or not re.fullmatch(r"[\w.:-]+", host) or re.search(r"\s", typed):
            raise ValueError
        host.encode("idna")
    except ValueError:
        raise UsageError(
            f"{typed!r} is not a log's URL", remedy="write it as https://HOST/PATH"
        ) from None
    scheme = parts.scheme or ("http" if is_loopback(host) else "https")
    if scheme not in ("http", "https") or "@" in parts.netloc or not typed.isprintable():
        raise UsageError(f"{typed} is not a log's URL", remedy="write it as https://HOST/PATH")
    origin = parts.netloc
    if port == {"http": 80, "https": 443}[scheme]:
        origin = origin.rpartition(":")[0]
    return canonical_url(f"{scheme}://{origin}{_ENDPOINT.sub('', parts.path)}")


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
