"""Rebuilding an entry's Merkle leaf from its row.

Mostly `seen`, `as_der` and the first issuer's `spki_sha256` are enough. Whatever else the leaf had
is kept as hints, under `leaf` in the first object of `chain`. `hints_for` and `rebuild` are
inverses.
"""

import base64
import json
from collections.abc import Mapping
from datetime import UTC, datetime, timedelta
from typing import Any

from ctingest_certificates.columns import PRECERT, UNKNOWN, X509
from ctingest_certificates.x509.logged_tbs import Hints, hints_for_change, logged_tbs
from ctingest_ct_source.model.entries import Entry, index_extension

# The last millisecond of the year 9999, past which dates stop being portable.
LAST_TIMESTAMP = 253_402_300_799_999

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)


def hints_for(entry: Entry, index: int, issuer_key_hash: bytes | None, *, tiled: bool) -> Hints:
    """What `rebuild` could not derive from the columns. It is nearly always empty."""
    hints: Hints = {}
    if entry.update_type == UNKNOWN:
        return hints
    if entry.timestamp > LAST_TIMESTAMP:
        hints["timestamp"] = str(entry.timestamp)
    if entry.extensions != (index_extension(index) if tiled else b""):
        is_index = entry.extensions == index_extension(index)
        hints["extensions"] = "index" if is_index else base64.b64encode(entry.extensions).decode()
    if entry.update_type == PRECERT:
        if entry.issuer_key_hash != issuer_key_hash:
            hints["issuer_key_hash"] = entry.issuer_key_hash.hex()
        hints |= hints_for_change(entry.as_der, entry.logged)
    return hints


def rebuild(row: Mapping[str, Any]) -> bytes:
    """The MerkleTreeLeaf of a row that ctingest wrote. `seen` may be in microseconds."""
    as_der = row["as_der"]
    data = base64.b64decode(as_der) if isinstance(as_der, str) else bytes(as_der)
    if row["update_type"] == UNKNOWN:
        return data
    nearest = json.loads(row["chain"][0]) if row["chain"] else {}
    hints: Hints = nearest.get("leaf", {})
    seen = row["seen"] if isinstance(row["seen"], int) else (row["seen"] - _EPOCH) // _MICROSECOND
    timestamp = int(hints.get("timestamp", seen // 1000))
    if seen != min(timestamp, LAST_TIMESTAMP) * 1000 or row["update_type"] not in (X509, PRECERT):
        raise ValueError("no leaf gives this row's seen and update_type")
    body = b"\0\0"
    if row["update_type"] == PRECERT:
        body = b"\0\1" + bytes.fromhex(hints.get("issuer_key_hash") or nearest["spki_sha256"])
        data = logged_tbs(data, hints)
    stated = hints.get("extensions", "" if "/get-entries?" in row["cert_link"] else "index")
    extensions = (
        index_extension(row["cert_index"]) if stated == "index" else base64.b64decode(stated)
    )
    head = b"\0\0" + timestamp.to_bytes(8) + body + len(data).to_bytes(3)
    return head + data + len(extensions).to_bytes(2) + extensions
