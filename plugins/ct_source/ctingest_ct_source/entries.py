"""The framing of log entries, in both protocols. Integers are big-endian; <n> is a length prefix.

leaf        0x00 0x00, u64 milliseconds, u16 type, body, <2>extensions
body        type 0: <3>certificate      type 1: issuer key hash (32), <3>TBSCertificate
extra_data  type 1: <3>precertificate;  then <3>(<3>issuer)*
tile entry  a leaf less its first two bytes;  type 1: <3>precertificate;  <2>(fingerprint)*
"""

from collections.abc import Iterator
from dataclasses import dataclass

X509, PRECERT, UNKNOWN = "X509LogEntry", "PrecertLogEntry", "UnknownLogEntry"
MAX_ISSUERS = 64


class Malformed(Exception):
    """A reply is not what the protocol says. The text completes "the reply ..."."""


@dataclass(slots=True)
class Entry:
    leaf: bytes
    """The MerkleTreeLeaf: all that the tree covers."""
    update_type: str
    timestamp: int
    logged: bytes = b""
    """The certificate, or a precertificate's TBSCertificate."""
    issuer_key_hash: bytes = b""
    extensions: bytes = b""
    precertificate: bytes = b""
    chain: bytes = b""
    """The issuers as the log frames them: certificates, or in a tile their fingerprints."""


def from_page(leaf: bytes, extra_data: bytes) -> Entry:
    """An entry of `get-entries`. Whatever the two hold, it is an entry."""
    entry, end = _timestamped_entry(leaf, 2)
    if entry is None or end != len(leaf) or not leaf.startswith(b"\0\0"):
        return Entry(leaf, UNKNOWN, int.from_bytes(leaf[2:10]) if len(leaf) >= 10 else 0)
    at = 0
    if entry.update_type == PRECERT:
        at = 3 + int.from_bytes(extra_data[:3])
        entry.precertificate = extra_data[3:at]
    entry.chain = extra_data[at + 3 : at + 3 + int.from_bytes(extra_data[at : at + 3])]
    return entry


def from_tile(tile: bytes, width: int) -> list[Entry]:
    """The entries of a data tile, which has no framing but theirs."""
    entries: list[Entry] = []
    at = 0
    while at < len(tile) and len(entries) < width:
        entry, at = _timestamped_entry(tile, at)
        if entry is None:
            raise Malformed("is not a data tile")
        if entry.update_type == PRECERT:
            start, at = at + 3, at + 3 + int.from_bytes(tile[at : at + 3])
            entry.precertificate = tile[start:at]
        start, at = at + 2, at + 2 + int.from_bytes(tile[at : at + 2])
        entry.chain = tile[start:at]
        entries.append(entry)
    if at > len(tile) or len(entries) < width or any(len(e.chain) % 32 for e in entries):
        raise Malformed("is a data tile that was cut short")
    return entries


def certificates_in(chain: bytes) -> Iterator[bytes]:
    at = 0
    for _ in range(MAX_ISSUERS):
        if at + 3 > len(chain):
            break
        start, at = at + 3, at + 3 + int.from_bytes(chain[at : at + 3])
        yield chain[start:at]


def fingerprints_in(chain: bytes) -> list[bytes]:
    return [chain[at : at + 32] for at in range(0, min(len(chain), 32 * MAX_ISSUERS), 32)]


def index_extension(index: int) -> bytes:
    """The extensions that a static log gives each leaf."""
    return b"\0\0\5" + (index % 2**40).to_bytes(5)


def _timestamped_entry(data: bytes, begin: int) -> tuple[Entry | None, int]:
    kind = data[begin + 8 : begin + 10]
    if kind == b"\0\0":
        update_type, body = X509, begin + 10
    elif kind == b"\0\1":
        update_type, body = PRECERT, begin + 42
    else:
        return None, begin
    logged_end = body + 3 + int.from_bytes(data[body : body + 3])
    end = logged_end + 2 + int.from_bytes(data[logged_end : logged_end + 2])
    entry = Entry(
        b"\0\0" + data[begin:end],
        update_type,
        int.from_bytes(data[begin : begin + 8]),
        data[body + 3 : logged_end],
        data[begin + 10 : body],
        data[logged_end + 2 : end],
    )
    return entry, end
