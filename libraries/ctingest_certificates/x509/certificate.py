"""Parsing a certificate's subject, SANs and other fields. One bad field does not affect others.

Certificate     SEQUENCE { TBSCertificate, signature algorithm, signature }
TBSCertificate  SEQUENCE { [0] version?, serial, signature algorithm, issuer, validity,
                           subject, public key, [1]? [2]? [3] { SEQUENCE { Extension* } }? }
Extension       SEQUENCE { OID, critical?, OCTET STRING }
"""

import re
from dataclasses import dataclass, replace
from datetime import UTC, datetime

from ctingest_certificates.x509 import der
from ctingest_certificates.x509.alt_names import AltNames, read_alt_names, read_leading_alt_names
from ctingest_certificates.x509.der import cached_if_short
from ctingest_certificates.x509.framing import (
    EXTENSIONS,
    SUBJECT_ALT_NAME,
    VERSION,
    is_sound_certificate,
    is_sound_tbs,
)
from ctingest_certificates.x509.names import Name, read_issuer, read_name

UNPARSED = "unparsed"
BASIC_CONSTRAINTS = der.oid("2.5.29.19")
# These two are encoded, as an extension begins with them.
POISON = der.encode(der.OID, der.oid("1.3.6.1.4.1.11129.2.4.3"))
SCT_LIST = der.encode(der.OID, der.oid("1.3.6.1.4.1.11129.2.4.2"))

_NOTHING: list[der.Element] = [(0, b"")] * 6
_RSA_PSS = "1.2.840.113549.1.1.10"
_ALGORITHMS = {
    "1.2.840.113549.1.1.2": "md2, rsa",
    "1.2.840.113549.1.1.4": "md5, rsa",
    "1.2.840.113549.1.1.5": "sha1, rsa",
    "1.3.14.3.2.29": "sha1, rsa",
    "1.2.840.113549.1.1.11": "sha256, rsa",
    "1.2.840.113549.1.1.12": "sha384, rsa",
    "1.2.840.113549.1.1.13": "sha512, rsa",
    "1.2.840.10040.4.3": "dsa, sha1",
    "2.16.840.1.101.3.4.3.2": "dsa, sha256",
    "1.2.840.10045.4.1": "ecdsa, sha1",
    "1.2.840.10045.4.3.2": "ecdsa, sha256",
    "1.2.840.10045.4.3.3": "ecdsa, sha384",
    "1.2.840.10045.4.3.4": "ecdsa, sha512",
    "1.3.101.112": "ed25519",
}
_HASHES = {
    "1.3.14.3.2.26": "sha1",
    "2.16.840.1.101.3.4.2.1": "sha256",
    "2.16.840.1.101.3.4.2.2": "sha384",
    "2.16.840.1.101.3.4.2.3": "sha512",
    "2.16.840.1.101.3.4.2.4": "sha224",
}
# Omitted seconds, fractions and offsets are BER, which RFC 5280 forbids and old certificates use.
_TIME = re.compile(
    rb"(\d{4})(\d\d)(\d\d)(\d\d)(\d\d)(\d\d)?(?:[.,]\d+)?(?:Z|([+-])(\d\d)([0-5]\d))"
)


@dataclass(slots=True)
class Certificate:
    serial_number: str
    signature_algorithm: str
    issuer: Name
    not_before: int
    not_after: int
    subject: Name
    public_key: bytes
    extensions: list[tuple[bytes, bytes]]
    """The OID and the value of each, in order."""
    is_ca: bool
    alt_names: AltNames
    has_unread_names: bool
    """Whether some part that could hold a name or an address was not read."""
    tbs: bytes
    """The content of the TBSCertificate."""

    @property
    def all_domains(self) -> list[str]:
        common_names = [] if self.is_ca else self.subject.common_names
        return list(dict.fromkeys([*common_names, *self.alt_names.dns_names]))

    def as_read_earlier(self) -> "Certificate":
        """As earlier releases read it. Their rows are still in tables."""
        values = (value for oid, value in self.extensions if oid == SUBJECT_ALT_NAME)
        return replace(self, alt_names=read_leading_alt_names(values), has_unread_names=False)


def read_certificate(data: bytes) -> Certificate:
    parts = der.elements(der.first(data))
    tbs = parts[0][1] if parts and parts[0][0] == der.SEQUENCE else b""
    return _read(tbs, parts[1] if len(parts) > 1 else None, is_sound_certificate(data))


def read_tbs(data: bytes) -> Certificate:
    """Read a bare TBSCertificate, which is what a log holds of a precertificate."""
    return _read(der.first(data), None, der.tags_in(data) == [der.SEQUENCE])


def split_tbs(tbs: bytes) -> list[der.Element]:
    """The fields from the serial number on. Any of the first six that is missing is empty."""
    parts = der.elements(tbs)
    if parts and parts[0][0] == VERSION:
        del parts[0]
    return parts + _NOTHING[len(parts) :]


def validity_of(content: bytes) -> list[der.Element]:
    return (der.elements(content) + _NOTHING)[:2]


def _read(tbs: bytes, outer_algorithm: der.Element | None, is_sound: bool) -> Certificate:
    serial, algorithm, issuer, validity, subject, key, *rest = split_tbs(tbs)
    before, after = validity_of(validity[1])
    extensions = [e for tag, content in rest if tag == EXTENSIONS for e in _extensions(content)]
    constraints = (der.first(value) for oid, value in extensions if oid == BASIC_CONSTRAINTS)
    alt_names = read_alt_names(value for oid, value in extensions if oid == SUBJECT_ALT_NAME)
    found = Certificate(
        _serial_number(*serial),
        algorithm_name((outer_algorithm or algorithm)[1]),
        read_issuer(issuer[1]),
        read_time(before[1], before[0]) or 0,
        read_time(after[1], after[0]) or 0,
        read_name(subject[1]),
        key[1],
        extensions,
        any(any(der.first(each, der.BOOLEAN)) for each in constraints),
        alt_names,
        not (is_sound and alt_names.is_whole and is_sound_tbs(tbs)),
        tbs,
    )
    if found.signature_algorithm == "unknown" and _is_blank(found.as_read_earlier()):
        found.signature_algorithm = UNPARSED
    return found


def _is_blank(found: Certificate) -> bool:
    names = found.issuer.aggregated or found.subject.aggregated or found.all_domains
    return not (names or found.serial_number or found.not_before or found.not_after or found.is_ca)


def _extensions(content: bytes) -> list[tuple[bytes, bytes]]:
    return [found for _, each in der.elements(der.first(content)) if (found := _extension(each))]


@cached_if_short
def _extension(content: bytes) -> tuple[bytes, bytes] | None:
    parts = der.elements(content)
    return (parts[0][1], parts[-1][1]) if len(parts) >= 2 else None


def _serial_number(tag: int, content: bytes) -> str:
    if tag != der.INTEGER or not content:
        return ""
    return content.lstrip(b"\0").hex().upper() or "00"


@cached_if_short
def algorithm_name(content: bytes) -> str:
    oid = der.dotted(der.first(content, der.OID))
    if oid != _RSA_PSS:
        return _ALGORITHMS.get(oid, "unknown")
    parameters = (der.elements(content) + _NOTHING)[1][1]
    stated = der.first(parameters, 0xA0)
    digest = _HASHES.get(der.dotted(der.first(der.first(stated), der.OID))) if stated else "sha1"
    return f"{digest}, rsa-pss" if digest else "unknown"


@cached_if_short
def read_time(content: bytes, tag: int) -> int | None:
    """In Unix seconds, or None if it cannot be read."""
    if tag == der.UTC_TIME:
        content = (b"20" if content < b"50" else b"19") + content
    elif tag != der.GENERALIZED_TIME:
        return None
    match = _TIME.fullmatch(content)
    if match is None:
        return None
    year, month, day, hour, minute, second, sign, hours, minutes = match.groups(b"0")
    try:
        local = datetime(
            int(year), int(month), int(day), int(hour), int(minute), int(second), 0, UTC
        )
    except ValueError:
        return None
    offset = 0 if sign == b"0" else int(sign + hours) * 3600 + int(sign + minutes) * 60
    return int(local.timestamp()) - offset
