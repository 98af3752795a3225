"""The integers that crt.sh's form has for ids. A certificate can be found again by its id.

An id is made from the SHA-256, beginning with the checksum that the index has of it. In a table
without that column, it is made from the log and the index. JavaScript reads 53 bits exactly.
"""

import hashlib
from zlib import crc32

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from ctingest_certificates.formatting import Row
from ctingest_certificates.patterns.terms import HexValues, plain_hex
from ctingest_search.query.query import Query
from ctingest_search.searcher import Searcher, SearchRequest
from ctingest_search.snapshot import SearchSnapshot
from ctingest_serve.errors import NotFound

_FIRST_BY_HASH, _FIRST_BY_POSITION = 1 << 51, 1 << 52
_BITS_AFTER_CHECKSUM = 19
IDS = range(_FIRST_BY_HASH, 1 << 53)
"""Each has 16 digits, which is more than crt.sh's own have."""

Position = tuple[str, int]


def certificate_id(row: Row) -> int:
    if row["sha256"]:
        return _id_of_hash(row["sha256"].replace(":", "").replace(" ", "").upper().encode())
    offset: int = _digest(row["source_url"].encode()) + row["cert_index"]
    return _FIRST_BY_POSITION + offset % _FIRST_BY_POSITION


def issuer_id(issuer: str) -> int:
    return _digest(issuer.encode())


async def find_id(number: int, snapshot: SearchSnapshot) -> str | Position:
    """The certificate's SHA-256, or else its position."""
    found: set[str | Position] = set()
    if number in IDS and number >= _FIRST_BY_POSITION:
        for log, indexes in snapshot.stored.items():
            if indexes.holds([index := (number - _digest(log.encode())) % _FIRST_BY_POSITION])[0]:
                found.add((log, index))
    elif number in IDS and snapshot.job.recipe_for("sha256"):

        def add(rows: pa.Table) -> None:
            found.update(each.decode().lower() for each in plain_hex("sha256", rows["sha256"]))

        await Searcher(snapshot).search(SearchRequest(Query([[_HasId(number)]]), [], add))
    if len(found) > 1:
        raise NotFound(f"several certificates have the id {number}", remedy="give the SHA-256")
    if not found:
        remedy = "give an id from this server and not from crt.sh, a SHA-256, or serial=HEX"
        raise NotFound(f"no certificate has the id {number}", remedy=remedy)
    return found.pop()


class _HasId(HexValues):
    def __init__(self, number: int) -> None:
        super().__init__("sha256", [])
        self.checksums, self._number = {(number - _FIRST_BY_HASH) >> _BITS_AFTER_CHECKSUM}, number

    def __call__(self, texts: pa.Array) -> NDArray[np.bool_]:
        found = (
            crc32(digits) in self.checksums and _id_of_hash(digits) == self._number
            for digits in plain_hex(self.column, texts)
        )
        return np.fromiter(found, bool, len(texts))


def _id_of_hash(digits: bytes) -> int:
    rest = _digest(digits) % (1 << _BITS_AFTER_CHECKSUM)
    return _FIRST_BY_HASH + (crc32(digits) << _BITS_AFTER_CHECKSUM) + rest


def _digest(data: bytes) -> int:
    """It has 52 bits."""
    return int(hashlib.sha256(data).hexdigest()[:13], 16)
