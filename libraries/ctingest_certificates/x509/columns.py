"""The value of each column that comes from a certificate, for one that the tolerant parser read."""

import hashlib
from collections.abc import Callable
from operator import attrgetter

from ctingest_certificates.x509 import der
from ctingest_certificates.x509.certificate import POISON, SCT_LIST, UNPARSED, Certificate
from ctingest_certificates.x509.framing import EXTENSIONS
from ctingest_certificates.x509.keys import read_key

UNREAD_NAMES = "(unparsed)"
"""It ends `all_domains` if that may lack a name, since a table may have no other column."""


def spki_sha256(found: Certificate) -> str:
    return _sha256_of_sequence(found.public_key)


def _all_domains(found: Certificate) -> list[str]:
    names = found.all_domains
    is_blank = found.signature_algorithm == UNPARSED and not names
    return [*names, UNREAD_NAMES] if found.has_unread_names and not is_blank else names


def _tbs_sha256(found: Certificate) -> str:
    parts = der.elements(found.tbs)
    listed = der.elements(der.first(parts[-1][1])) if parts and parts[-1][0] == EXTENSIONS else []
    kept = [each for each in listed if not each[1].startswith((POISON, SCT_LIST))]
    if kept == listed:
        return _sha256_of_sequence(found.tbs)
    parts[-1:] = [(EXTENSIONS, der.encode(der.SEQUENCE, der.join(kept)))] if kept else []
    return _sha256_of_sequence(der.join(parts))


def _sha256_of_sequence(content: bytes) -> str:
    return hashlib.sha256(der.encode(der.SEQUENCE, content)).hexdigest() if content else ""


VALUES: dict[str, Callable[[Certificate], object]] = {
    "serial_number": attrgetter("serial_number"),
    "not_before": attrgetter("not_before"),
    "not_after": attrgetter("not_after"),
    "is_ca": attrgetter("is_ca"),
    "signature_algorithm": attrgetter("signature_algorithm"),
    "subject_aggregated": attrgetter("subject.aggregated"),
    "issuer_aggregated": attrgetter("issuer.aggregated"),
    "all_domains": _all_domains,
    "ip_addresses": attrgetter("alt_names.addresses"),
    "spki_sha256": spki_sha256,
    "tbs_sha256": _tbs_sha256,
    "key_algorithm": lambda found: read_key(found.public_key)[0],
    "key_bits": lambda found: read_key(found.public_key)[1],
    "issuer_organization": lambda found: found.issuer.attributes.get("O", ""),
}
