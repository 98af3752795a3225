"""Conditions on one column, other than the names: IP addresses, hashes and serial numbers."""

import string
from bisect import bisect_right
from collections.abc import Iterable
from ipaddress import IPv4Network, IPv6Network, collapse_addresses, ip_address
from typing import Protocol
from zlib import crc32

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import ArrayLike, NDArray

HEX_DIGITS = {"sha256": 64, "sha1": 40, "spki_sha256": 64, "serial_number": None, "tbs_sha256": 64}
"""The columns that hold hex, and its length if that is fixed."""

_UPPER_CASE = bytes.maketrans(string.ascii_lowercase.encode(), string.ascii_uppercase.encode())

Network = IPv4Network | IPv6Network


class Term(Protocol):
    """Matches the rows that have any of its values in one column."""

    column: str

    def __call__(self, values: pa.Array, /) -> NDArray[np.bool_]: ...


class Addresses:
    column = "ip_addresses"

    def __init__(self, networks: Iterable[Network]) -> None:
        given = list(networks)
        v4 = collapse_addresses(each for each in given if isinstance(each, IPv4Network))
        v6 = collapse_addresses(each for each in given if isinstance(each, IPv6Network))
        joined: list[Network] = [*v4, *v6]
        self.ranges = [(packed(str(each[0])), packed(str(each[-1]))) for each in joined]
        """The first and the last address of each network, in order."""

    def __call__(self, lists: pa.Array) -> NDArray[np.bool_]:
        return rows_with(lists, self.hits(lists.flatten()))

    def hits(self, addresses: pa.Array) -> NDArray[np.intp]:
        return np.flatnonzero([self._has(packed(text)) for text in addresses.to_pylist()])

    def _has(self, address: bytes) -> bool:
        at = bisect_right(self.ranges, address, key=lambda each: each[0])
        return at > 0 and address <= self.ranges[at - 1][1]


class HexValues:
    def __init__(self, column: str, texts: Iterable[str]) -> None:
        self.column = column
        self.values = set(plain_hex(column, pa.array(texts, pa.string())))
        self.checksums = set(map(crc32, self.values))
        """Their keys in the index."""

    def __call__(self, texts: pa.Array) -> NDArray[np.bool_]:
        found = map(self.values.__contains__, plain_hex(self.column, texts))
        return np.fromiter(found, bool, len(texts))


def packed(address: str | None) -> bytes:
    """Bytes that sort as addresses do. They are empty for text that is no address."""
    try:
        parsed = ip_address(address or "")
    except ValueError:
        return b""
    return bytes([parsed.version]) + parsed.packed


def plain_hex(column: str, texts: pa.Array) -> list[bytes]:
    """In upper case, with no colon or space, and for a serial number with no leading zero."""
    stored = texts.cast(pa.string()).cast(pa.binary()).fill_null(b"").to_pylist()
    values = [value.translate(_UPPER_CASE, b": ") for value in stored]
    return values if HEX_DIGITS.get(column, 1) else [v.lstrip(b"0") or v[:1] for v in values]


def rows_with(lists: pa.Array, hits: ArrayLike) -> NDArray[np.bool_]:
    """For each list, whether it has one of these positions in the flattened lists."""
    found = np.zeros(len(lists), bool)
    if np.size(hits):
        found[rows_of(lists)[np.asarray(hits)]] = True
    return found


def rows_of(lists: pa.Array) -> NDArray[np.int64]:
    """For each item of the flattened lists, the number of its list."""
    return np.asarray(pc.list_parent_indices(lists))
