"""A certificate's extensions as text, and its embedded SCTs. What cannot be read is left out."""

import base64
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from ipaddress import ip_address

from ctingest_certificates.x509 import der
from ctingest_certificates.x509.alt_names import DNS_NAME, IP_ADDRESS, IP_ADDRESS_SIZES
from ctingest_certificates.x509.certificate import Certificate
from ctingest_certificates.x509.framing import EXTENSIONS, SUBJECT_ALT_NAME
from ctingest_certificates.x509.issuers import RENDERERS, URI
from ctingest_certificates.x509.names import text

_SCT_LIST = der.oid("1.3.6.1.4.1.11129.2.4.2")
_NAME_KINDS = {0x81: "email", DNS_NAME: "DNS", URI: "URI"}
# Its version, the log's id and the timestamp.
_SCT_HEADER = 41


@dataclass(frozen=True)
class Extension:
    """An extension of a certificate."""

    oid: str
    """In dotted form."""
    name: str | None
    """For the usual ones, such as "keyUsage"."""
    critical: bool
    """Whether a client has to understand it."""
    value: str
    """As text if it has a name, and else in hex."""


@dataclass(frozen=True)
class Sct:
    """A signed certificate timestamp that a certificate embeds. Its signature is not checked."""

    log_id: str
    """In base64, as log lists have it."""
    timestamp: int
    """In milliseconds."""


def extensions_of(found: Certificate) -> Iterator[Extension]:
    lists = (content for tag, content in der.elements(found.tbs) if tag == EXTENSIONS)
    for _, extension in (each for content in lists for each in der.elements(der.first(content))):
        if len(parts := der.elements(extension)) >= 2:
            oid, value = parts[0][1], parts[-1][1]
            name, render = _RENDERERS.get(oid, (None, bytes.hex))
            is_critical = parts[1][0] == der.BOOLEAN and any(parts[1][1])
            shown = render(value).strip().replace("\n", ", ") or value.hex()
            yield Extension(der.dotted(oid), name, is_critical, shown)


def scts_of(found: Certificate) -> list[Sct]:
    return [sct for oid, value in found.extensions if oid == _SCT_LIST for sct in _scts(value)]


def _scts(value: bytes) -> Iterator[Sct]:
    """RFC 6962, section 3.3: the list and each item have a length of two bytes."""
    data, at = der.first(value, der.OCTET_STRING), 2
    while at < len(data):
        start, at = at + 2, at + 2 + int.from_bytes(data[at : at + 2])
        if len(sct := data[start:at]) >= _SCT_HEADER and sct[0] == 0:
            yield Sct(base64.b64encode(sct[1:33]).decode(), int.from_bytes(sct[33:_SCT_HEADER]))


def general_names(names: bytes, address_label: str = "IP") -> str:
    def shown(tag: int, content: bytes) -> str:
        if tag == IP_ADDRESS and len(content) in IP_ADDRESS_SIZES:
            return f"{address_label}:{ip_address(content)}"
        return (
            f"{_NAME_KINDS[tag]}:{text(content)}"
            if tag in _NAME_KINDS
            else f"other:{content.hex()}"
        )

    return ", ".join(shown(*name) for name in der.elements(names))


def _distribution_points(value: bytes) -> str:
    points = (
        der.first(der.first(point, 0xA0), 0xA0) for _, point in der.elements(der.first(value))
    )
    return ", ".join(filter(None, map(general_names, points)))


_RENDERERS: dict[bytes, tuple[str | None, Callable[[bytes], str]]] = {
    **RENDERERS,
    SUBJECT_ALT_NAME: ("subjectAltName", lambda value: general_names(der.first(value))),
    der.oid("2.5.29.31"): ("crlDistributionPoints", _distribution_points),
    der.oid("1.3.6.1.4.1.11129.2.4.3"): ("ctPrecertificatePoison", lambda value: "present"),
    _SCT_LIST: ("ctSignedCertificateTimestamps", lambda value: f"{len([*_scts(value)])} listed"),
}
