"""The TBSCertificate that a log makes of a precertificate, which is what its tree covers."""

import base64

from ctingest_certificates.x509 import der
from ctingest_certificates.x509.certificate import POISON
from ctingest_certificates.x509.framing import EXTENSIONS, VERSION

Hints = dict[str, str]
"""What a row keeps in `chain`, under `leaf`, if its columns cannot rebuild its leaf."""

AUTHORITY_KEY = der.encode(der.OID, der.oid("2.5.29.35"))
UNREADABLE = (ValueError, LookupError, TypeError, AttributeError, OverflowError, RecursionError)
"""What reading the hints of a damaged row, or of another program's, can raise."""


def hints_for_change(precertificate: bytes, logged: bytes) -> Hints:
    """The hints with which `logged_tbs` gives `logged`."""
    if logged_tbs(precertificate, {}) == logged:
        return {}
    # Under a Precertificate Signing Certificate, the log swaps these two for the real CA's.
    swapped = _issuer_fields(logged)
    return swapped if logged_tbs(precertificate, swapped) == logged else {"tbs": _text(logged)}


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
