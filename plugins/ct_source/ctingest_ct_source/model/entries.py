"""The framing of log entries, in both protocols. Integers are big-endian; <n> is a length prefix.

leaf        0x00 0x00, u64 milliseconds, u16 type, body, <2>extensions
body        type 0: <3>certificate      type 1: issuer key hash (32), <3>TBSCertificate
extra_data  type 1: <3>precertificate;  then <3>(<3>issuer)*
tile entry  a leaf less its first two bytes;  type 1: <3>precertificate;  <2>(fingerprint)*
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from ctingest_certificates.columns import PRECERT, UNKNOWN, X509
from ctingest_ct_source.model.entry_buffer import EntryBuffer

MAX_ISSUERS = 64


class Malformed(Exception):
    """A reply is not what the protocol says. The text completes "the reply ..."."""


@dataclass(frozen=True)
class ServedEntries:
    """Entries as a log serves them."""

    entries: EntryBuffer
    issuers: list[bytes]
    """As the log frames them: certificates, or in a tile their fingerprints."""


@dataclass(frozen=True, slots=True)
class Entry:
    """One parsed entry."""

    update_type: str
    timestamp: int
    as_der: bytes
    logged: bytes = b""
    """The certificate, or a precertificate's TBSCertificate."""
    issuer_key_hash: bytes = b""
    extensions: bytes = b""


def read_entry(leaf: bytes, precertificate: bytes) -> Entry:
    """Never fails: bytes that do not parse give an entry of unknown type."""
    timestamp = int.from_bytes(leaf[2:10]) if len(leaf) >= 10 else 0
    body = {b"\0\0\0\0": 12, b"\0\0\0\1": 44}.get(leaf[:2] + leaf[10:12], 0)
    end = body + 3 + int.from_bytes(leaf[body : body + 3])
    if not body or end + 2 + int.from_bytes(leaf[end : end + 2]) != len(leaf):
        return Entry(UNKNOWN, timestamp, leaf)
    logged, extensions = leaf[body + 3 : end], leaf[end + 2 :]
    if body == 12:
        return Entry(X509, timestamp, logged, logged, b"", extensions)
    return Entry(PRECERT, timestamp, precertificate or logged, logged, leaf[12:44], extensions)


def from_page(leaves: list[bytes], extra_data: list[bytes]) -> ServedEntries:
    precertificates, issuers = [], []
    for leaf, extra in zip(leaves, extra_data, strict=True):
        at = 3 + int.from_bytes(extra[:3]) if leaf[10:12] == b"\0\1" else 0
        precertificates.append(extra[3:at])
        issuers.append(extra[at + 3 :])
    return ServedEntries(EntryBuffer.of(leaves, precertificates), issuers)


def from_tile(tile: bytes, width: int) -> ServedEntries:
    """The first `width` entries of a data tile, which has no framing but theirs."""
    marks: list[int] = []
    issuers, at = [], 0
    try:
        for _ in range(width):
            start, kind = at, tile[at + 8] << 8 | tile[at + 9]
            if kind > 1:
                raise Malformed("is not a data tile")
            at += 42 if kind else 10
            at += 3 + (tile[at] << 16 | tile[at + 1] << 8 | tile[at + 2])
            leaf_stop = at = at + 2 + (tile[at] << 8 | tile[at + 1])
            if kind:
                at += 3 + (tile[at] << 16 | tile[at + 1] << 8 | tile[at + 2])
            marks += start, leaf_stop, at
            start, at = at + 2, at + 2 + (tile[at] << 8 | tile[at + 1])
            issuers.append(tile[start:at])
    except IndexError:
        at = len(tile) + 1
    if at > len(tile) or any(len(framed) % 32 for framed in set(issuers)):
        raise Malformed("is a data tile that was cut short")
    return ServedEntries(_with_whole_leaves(memoryview(tile)[:at], marks), issuers)


def _with_whole_leaves(tile: memoryview, marks: list[int]) -> EntryBuffer:
    """Restore each leaf's first two bytes, overwriting the end of the previous entry, now read."""
    data = np.empty(2 + len(tile), np.uint8)
    data[2:] = tile
    start, leaf_stop, stop = np.array(marks, np.int64).reshape(-1, 3).T + 2
    data[start - 2] = data[start - 1] = 0
    edges = np.stack([start - 2, leaf_stop, np.minimum(leaf_stop + 3, stop), stop], axis=1)
    return EntryBuffer(data.data, edges)


def certificates_in(framed: bytes) -> Iterator[bytes]:
    at = 0
    for _ in range(MAX_ISSUERS):
        if at + 3 > len(framed):
            break
        start, at = at + 3, at + 3 + int.from_bytes(framed[at : at + 3])
        yield framed[start:at]


def fingerprints_in(framed: bytes) -> list[bytes]:
    return [framed[at : at + 32] for at in range(0, min(len(framed), 32 * MAX_ISSUERS), 32)]


def index_extension(index: int) -> bytes:
    """The extensions that a static log gives each leaf."""
    return b"\0\0\5" + (index % 2**40).to_bytes(5)
