"""The id of an issuance, which says what a client has been given up to it.

A table does not record the order in which its rows came, and its history is soon vacuumed. So an id
lists spans of keys. They have an entry of every certificate that was given and of no other, and
only keys that were stored by then. Whatever is stored later is outside them, however old it is.
It also has hashes of the last few certificates, whose copies may come later, and may still be there
once `--keep` has deleted the entries in the spans.

Its text is base64url of a CRC-32, and then of MessagePack: the format's version, those hashes and,
under a hash of each log's URL, the distances between the ends of its spans. The CRC covers the
search too.
"""

import base64
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Annotated, Literal
from zlib import crc32

import msgspec
import numpy as np

from ctingest import UsageError
from ctingest.coverage import IndexSet, Keys
from ctingest.disk import short_hash

FORMAT = 1
# The `Link` header has an id, and proxies commonly refuse a reply with over 4 KB of headers.
_LONGEST = 3000
_CHECKSUM_BYTES, _HASH_BYTES = 4, 6

_Distance = Annotated[int, msgspec.Meta(ge=-(2**62), le=2**62)]


@dataclass(frozen=True)
class Given:
    """The certificates that a client has."""

    keys: Keys
    recent: Sequence[bytes] = ()
    """Each is the `hash_of` a certificate's identity."""


def write_id(choices: Sequence[Given], search: str) -> str:
    """From the first choice that is short enough."""
    for given in choices:
        logs = {hash_of(log): _distances(each) for log, each in sorted(given.keys.items())}
        data = msgspec.msgpack.encode([FORMAT, given.recent, logs])
        text = base64.urlsafe_b64encode(_checksum(data, search) + data).decode().rstrip("=")
        if len(text) <= _LONGEST:
            return text
    raise UsageError(
        "the table has too many gaps among these certificates to give them ids",
        remedy="fill the gaps with `ctingest run`, or page through /api/query/certs",
    )


def read_id(text: str, search: str, stored: Keys) -> Given:
    """It leaves out the keys of logs that the table no longer has."""
    with suppress(ValueError, msgspec.DecodeError):
        decoded = base64.urlsafe_b64decode(f"{text}==")
        checksum, data = decoded[:_CHECKSUM_BYTES], decoded[_CHECKSUM_BYTES:]
        if checksum == _checksum(data, search):
            kind = tuple[Literal[1], list[bytes], Mapping[bytes, list[_Distance]]]
            _, recent, logs = msgspec.msgpack.decode(data, type=kind)
            keys = {log: _spans(logs[key]) for log in stored if (key := hash_of(log)) in logs}
            return Given(keys, recent)
    raise UsageError(
        "after is not an id that this search has given",
        remedy="keep domain, include_subdomains and match_wildcards the same, or leave it out",
    )


def hash_of(text: str) -> bytes:
    return bytes.fromhex(short_hash(text))[:_HASH_BYTES]


def _distances(spans: IndexSet) -> object:
    return np.diff(np.column_stack([spans.starts, spans.stops]).ravel(), prepend=0).tolist()


def _spans(distances: list[int]) -> IndexSet:
    starts, stops = np.cumsum(distances, dtype=np.int64).reshape(-1, 2).T
    return IndexSet.spanning(starts, stops)


def _checksum(data: bytes, search: str) -> bytes:
    return crc32(data, crc32(search.encode())).to_bytes(_CHECKSUM_BYTES)
