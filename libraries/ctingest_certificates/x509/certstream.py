"""A logged certificate as the certstream protocol describes it."""

from typing import Any

from ctingest_certificates.x509 import der
from ctingest_certificates.x509.certificate import POISON, read_certificate
from ctingest_certificates.x509.framing import SUBJECT_ALT_NAME
from ctingest_certificates.x509.full_names import general_names
from ctingest_certificates.x509.issuers import fields_of

_POISON = der.first(POISON, der.OID)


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
