"""An issuer's certificate, as the JSON object that stands for it in the `chain` column."""

import base64
import hashlib
from collections.abc import Callable, Iterator
from typing import Any

from ctingest_certificates.x509 import der
from ctingest_certificates.x509.certificate import (
    BASIC_CONSTRAINTS,
    UNPARSED,
    Certificate,
    read_certificate,
)
from ctingest_certificates.x509.columns import spki_sha256
from ctingest_certificates.x509.names import Name, text

URI = 0x86
_KEY_USAGES = (
    "Digital Signature",
    "Non Repudiation",
    "Key Encipherment",
    "Data Encipherment",
    "Key Agreement",
    "Certificate Signing",
    "CRL Signing",
    "Encipher Only",
    "Decipher Only",
)
_PURPOSES = {
    "1.3.6.1.5.5.7.3.1": "serverAuth",
    "1.3.6.1.5.5.7.3.2": "clientAuth",
    "1.3.6.1.5.5.7.3.3": "codeSigning",
    "1.3.6.1.5.5.7.3.4": "emailProtection",
    "1.3.6.1.5.5.7.3.8": "timeStamping",
    "1.3.6.1.5.5.7.3.9": "OCSPSigning",
    "2.5.29.37.0": "anyExtendedKeyUsage",
}


def colon_hex(digest: bytes) -> str:
    return digest.hex(":").upper()


def describe(data: bytes, *, with_der: bool) -> dict[str, object]:
    """The fields of an issuer. If it cannot be read, just its hashes."""
    found = read_certificate(data)
    fields = fields_of(found, data)
    if found.public_key:
        fields["spki_sha256"] = spki_sha256(found)
    if with_der:
        fields["as_der"] = base64.b64encode(data).decode()
    return fields


def fields_of(found: Certificate, data: bytes) -> dict[str, Any]:
    """Those that the certstream protocol gives of any certificate."""
    sha1 = colon_hex(hashlib.sha1(data).digest())
    hashes = {"fingerprint": sha1, "sha1": sha1, "sha256": colon_hex(hashlib.sha256(data).digest())}
    if found.signature_algorithm == UNPARSED:
        return hashes
    return {
        "subject": name_fields(found.subject),
        "issuer": name_fields(found.issuer),
        "serial_number": found.serial_number,
        "not_before": found.not_before,
        "not_after": found.not_after,
        **hashes,
        "signature_algorithm": found.signature_algorithm,
        "is_ca": found.is_ca,
        "extensions": dict(_extensions(found)),
    }


def name_fields(name: Name) -> dict[str, str]:
    return {**name.attributes, "aggregated": name.aggregated}


def _extensions(found: Certificate) -> Iterator[tuple[str, str]]:
    values = dict(found.extensions)
    for oid, (label, _) in RENDERERS.items():
        if oid in values and (rendered := _render(values[oid], oid)):
            yield label, rendered


@der.cached_if_short
def _render(value: bytes, oid: bytes) -> str:
    return RENDERERS[oid][1](value)


def _items(value: bytes) -> list[bytes]:
    return [content for _, content in der.elements(der.first(value))]


def _access(value: bytes) -> str:
    places = (element for item in _items(value) for element in der.elements(item))
    return ", ".join(f"URI:{text(place)}" for tag, place in places if tag == URI)


def _key_id(content: bytes) -> str:
    return f"keyid:{content.hex(':')}" if content else ""


def _constraints(value: bytes) -> str:
    return "CA:TRUE" if any(der.first(der.first(value), der.BOOLEAN)) else "CA:FALSE"


def _policies(value: bytes) -> str:
    return "".join(f"Policy: {der.dotted(der.first(item, der.OID))}\n" for item in _items(value))


def _purposes(value: bytes) -> str:
    oids = [der.dotted(item) for item in _items(value)]
    named = [name for oid, name in _PURPOSES.items() if oid in oids]
    return ", ".join(named + [oid for oid in oids if oid not in _PURPOSES])


def _key_usages(value: bytes) -> str:
    bits = int.from_bytes(der.first(value, der.BIT_STRING)[1:3].ljust(2, b"\0"))
    return ", ".join(usage for bit, usage in enumerate(_KEY_USAGES) if bits & 0x8000 >> bit)


RENDERERS: dict[bytes, tuple[str, Callable[[bytes], str]]] = {
    der.oid("1.3.6.1.5.5.7.1.1"): ("authorityInfoAccess", _access),
    der.oid("2.5.29.35"): (
        "authorityKeyIdentifier",
        lambda v: _key_id(der.first(der.first(v), 0x80)),
    ),
    BASIC_CONSTRAINTS: ("basicConstraints", _constraints),
    der.oid("2.5.29.32"): ("certificatePolicies", _policies),
    der.oid("2.5.29.37"): ("extendedKeyUsage", _purposes),
    der.oid("2.5.29.15"): ("keyUsage", _key_usages),
    der.oid("2.5.29.14"): (
        "subjectKeyIdentifier",
        lambda v: _key_id(der.first(v, der.OCTET_STRING)),
    ),
}
