"""A logged certificate as the certstream protocol describes it."""

from typing import Any

import msgspec

from ctingest_certificates.x509 import der
from ctingest_certificates.x509.certificate import POISON, read_certificate
from ctingest_certificates.x509.framing import SUBJECT_ALT_NAME
from ctingest_certificates.x509.full_names import general_names
from ctingest_certificates.x509.issuers import fields_of

_POISON = der.first(POISON, der.OID)
NO_NAME = dict.fromkeys(("C", "CN", "L", "O", "OU", "ST", "email_address", "aggregated"))
"""Clients index these keys of a subject or an issuer without checking for them."""


def leaf_json(data: bytes) -> bytes | None:
    """The `leaf_cert` of a message, or None if the certificate cannot be read."""
    fields = leaf_fields(data)
    return msgspec.json.encode(with_null_keys(fields)) if "subject" in fields else None


def with_null_keys(certificate: dict[str, Any]) -> dict[str, Any]:
    for key in ("subject", "issuer"):
        name = certificate.get(key)
        certificate[key] = NO_NAME | (name if isinstance(name, dict) else {})
    return certificate


def leaf_fields(data: bytes) -> dict[str, Any]:
    """If it cannot be read, just its hashes."""
    found = read_certificate(data)
    fields, values = fields_of(found, data), dict(found.extensions)
    if "extensions" in fields:
        fields["all_domains"] = found.all_domains
        if names := general_names(der.first(values.get(SUBJECT_ALT_NAME, b"")), "IP Address"):
            fields["extensions"]["subjectAltName"] = names
        if _POISON in values:
            fields["extensions"]["ctlPoisonByte"] = True
    return fields
