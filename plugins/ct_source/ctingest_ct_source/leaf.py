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

from ctingest_ct_source.model.entries import PRECERT, UNKNOWN, X509, Entry, Hints, index_extension
from ctingest_ct_source.x509 import der
from ctingest_ct_source.x509.certificate import POISON
from ctingest_ct_source.x509.framing import EXTENSIONS, VERSION

# The last millisecond of the year 9999, past which dates stop being portable.
LAST_TIMESTAMP = 253_402_300_799_999

AUTHORITY_KEY = der.encode(der.OID, der.oid("2.5.29.35"))
UNREADABLE = (ValueError, LookupError, TypeError, AttributeError, OverflowError, RecursionError)
"""What reading the hints of a damaged row, or of another program's, can raise."""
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
        hints["extensions"] = "index" if is_index else _text(entry.extensions)
    if entry.update_type == PRECERT:
        if entry.issuer_key_hash != issuer_key_hash:
            hints["issuer_key_hash"] = entry.issuer_key_hash.hex()
        if logged_tbs(entry.as_der, {}) != entry.logged:
            # Under a Precertificate Signing Certificate, the log swaps these two for the real CA's.
            swapped = _issuer_fields(entry.logged)
            fits = logged_tbs(entry.as_der, swapped) == entry.logged
            hints |= swapped if fits else {"tbs": _text(entry.logged)}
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


def logged_tbs(precertificate: bytes, hints: Hints) -> bytes:
    """What a log makes of a precertificate (RFC 6962, section 3.2)."""
    if "tbs" in hints:
        return base64.b64decode(hints["tbs"])
    parts, issuer, extensions = _split(der.first(der.first(precertificate)))
    if issuer >= len(parts):
        return b""
    stored = [e for e in extensions if not e[1].startswith(POISON)]
    if "issuer" in hints:
        parts[issuer] = (der.SEQUENCE, base64.b64decode(hints["issuer"]))
        found = (n for n, e in enumerate(stored) if e[1].startswith(AUTHORITY_KEY))
        at, key = next(found, len(stored)), base64.b64decode(hints["authority_key_identifier"])
        stored[at : at + 1] = [(der.SEQUENCE, key)] if key else []
    if stored:
        parts.append((EXTENSIONS, der.encode(der.SEQUENCE, der.join(stored))))
    return der.encode(der.SEQUENCE, der.join(parts))


def _issuer_fields(tbs: bytes) -> Hints:
    parts, issuer, extensions = _split(der.first(tbs))
    key = next((content for _, content in extensions if content.startswith(AUTHORITY_KEY)), b"")
    name = parts[issuer][1] if issuer < len(parts) else b""
    return {"issuer": _text(name), "authority_key_identifier": _text(key)}


def _split(tbs: bytes) -> tuple[list[der.Element], int, list[der.Element]]:
    """The parts before the extensions, the issuer's place among them, and the extensions."""
    parts = der.elements(tbs)
    extensions = parts.pop()[1] if parts and parts[-1][0] == EXTENSIONS else b""
    return parts, 3 if parts and parts[0][0] == VERSION else 2, der.elements(der.first(extensions))


def _text(data: bytes) -> str:
    return base64.b64encode(data).decode()
