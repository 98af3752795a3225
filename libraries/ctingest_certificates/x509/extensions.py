"""A certificate's extensions as text, and its embedded SCTs. What cannot be read is left out."""

import base64
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from ctingest_certificates.x509 import der
from ctingest_certificates.x509.certificate import BASIC_CONSTRAINTS, Certificate
from ctingest_certificates.x509.framing import EXTENSIONS, SUBJECT_ALT_NAME
from ctingest_certificates.x509.full_names import general_name, general_names, subtree
from ctingest_certificates.x509.issuers import RENDERERS

_SCT_LIST = der.oid("1.3.6.1.4.1.11129.2.4.2")
_ACCESS_METHODS = {
    "1.3.6.1.5.5.7.48.1": "OCSP",
    "1.3.6.1.5.5.7.48.2": "CA Issuers",
    "1.3.6.1.5.5.7.48.5": "CA Repository",
}
_SUBTREES = {0xA0: "Permitted", 0xA1: "Excluded"}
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
    log_name: str | None = None
    """The log's name, if the table or a log list at hand has its key."""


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


def _access(value: bytes) -> str:
    def shown(method: der.Element, place: der.Element) -> str:
        oid = der.dotted(method[1])
        return f"{_ACCESS_METHODS.get(oid, oid)} - {general_name(*place)}"

    pairs = (der.elements(item) for _, item in der.elements(der.first(value)))
    return ", ".join(shown(*pair) for pair in pairs if len(pair) == 2)


def _basic_constraints(value: bytes) -> str:
    _, render_flag = RENDERERS[BASIC_CONSTRAINTS]
    lengths = (content for tag, content in der.elements(der.first(value)) if tag == der.INTEGER)
    return render_flag(value) + "".join(f", pathlen:{_integer(each)}" for each in lengths)


def _integer(content: bytes) -> str:
    """Python refuses to write a very long one in decimal."""
    return str(int.from_bytes(content, signed=True)) if len(content) <= 8 else f"0x{content.hex()}"


def _name_constraints(value: bytes) -> str:
    def shown(subtrees: bytes) -> str:
        bases = (base for _, each in der.elements(subtrees) for base in der.elements(each)[:1])
        return ", ".join(subtree(*base) for base in bases)

    lists = der.elements(der.first(value))
    return "; ".join(f"{_SUBTREES[tag]}: {shown(each)}" for tag, each in lists if tag in _SUBTREES)


def _distribution_points(value: bytes) -> str:
    points = (
        der.first(der.first(point, 0xA0), 0xA0) for _, point in der.elements(der.first(value))
    )
    return ", ".join(filter(None, map(general_names, points)))


# The column `chain` stores what `RENDERERS` gives, so those cannot gain details.
_RENDERERS: dict[bytes, tuple[str | None, Callable[[bytes], str]]] = {
    **RENDERERS,
    BASIC_CONSTRAINTS: ("basicConstraints", _basic_constraints),
    der.oid("1.3.6.1.5.5.7.1.1"): ("authorityInfoAccess", _access),
    der.oid("1.3.6.1.5.5.7.1.11"): ("subjectInfoAccess", _access),
    der.oid("2.5.29.30"): ("nameConstraints", _name_constraints),
    der.oid("2.5.29.18"): ("issuerAltName", lambda value: general_names(der.first(value))),
    SUBJECT_ALT_NAME: ("subjectAltName", lambda value: general_names(der.first(value))),
    der.oid("2.5.29.31"): ("crlDistributionPoints", _distribution_points),
    der.oid("1.3.6.1.4.1.11129.2.4.3"): ("ctPrecertificatePoison", lambda value: "present"),
    _SCT_LIST: ("ctSignedCertificateTimestamps", lambda value: f"{len([*_scts(value)])} listed"),
}
