"""The value of each column that comes from a certificate, for one that the tolerant parser read."""

import hashlib
from collections.abc import Callable
from ipaddress import ip_address
from operator import attrgetter

from ctingest_ct_source.x509 import der
from ctingest_ct_source.x509.certificate import (
    EXTENSIONS,
    POISON,
    SCT_LIST,
    SUBJECT_ALT_NAME,
    Certificate,
)
from ctingest_ct_source.x509.keys import read_key

IP_ADDRESS = 0x87
IP_ADDRESS_SIZES = (4, 16)


def spki_sha256(found: Certificate) -> str:
    return _sha256_of_sequence(found.public_key)


def _ip_addresses(found: Certificate) -> list[str]:
    lists = (value for oid, value in found.extensions if oid == SUBJECT_ALT_NAME)
    names = (name for value in lists for name in der.elements(der.first(value)))
    return [
        str(ip_address(value))
        for tag, value in names
        if tag == IP_ADDRESS and len(value) in IP_ADDRESS_SIZES
    ]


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
    "all_domains": attrgetter("all_domains"),
    "ip_addresses": _ip_addresses,
    "spki_sha256": spki_sha256,
    "tbs_sha256": _tbs_sha256,
    "key_algorithm": lambda found: read_key(found.public_key)[0],
    "key_bits": lambda found: read_key(found.public_key)[1],
    "issuer_organization": lambda found: found.issuer.attributes.get("O", ""),
}
