"""The DNS names and the addresses in subjectAltName extensions, however many or damaged.

SubjectAltName  SEQUENCE { (82 dNSName | 87 iPAddress | another kind of name)* }
"""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from ipaddress import ip_address

from ctingest_certificates.x509 import der
from ctingest_certificates.x509.names import text

DNS_NAME, IP_ADDRESS = 0x82, 0x87
IP_ADDRESS_SIZES = (4, 16)

_TEXT_KINDS, _REGISTERED_ID = (0x81, DNS_NAME, 0x86), 0x88
_STRUCTURED_KINDS = (0xA0, 0xA3, 0xA4, 0xA5)
# The stated length is ignored, as it may be what is wrong.
_LOOSE_NAME = re.compile(rb"\x82(?:\x81.|[^\x82])([\w*-]+\.[\w*.-]+)", re.DOTALL)
_LOOSE_ADDRESS = re.compile(rb"\x87(?:\x04(.{4})|\x10(.{16}))", re.DOTALL)
# The tags of a DNS name and of an address, where they are not part of a UTF-8 character.
_STRAY_TAG = re.compile("[\udc82\udc87]")


@dataclass(slots=True)
class AltNames:
    dns_names: dict[str, None] = field(default_factory=dict)
    """Each once, in order."""
    addresses: list[str] = field(default_factory=list)
    is_whole: bool = True
    """False if some bytes may hold a name that was not read."""

    def add(self, tag: int, content: bytes) -> None:
        if tag == DNS_NAME:
            self.dns_names[text(content)] = None
        elif tag == IP_ADDRESS and len(content) in IP_ADDRESS_SIZES:
            self.addresses.append(str(ip_address(content)))


def read_alt_names(values: Iterable[bytes]) -> AltNames:
    """From the value of each extension. One that is damaged is also searched for names."""
    found = AltNames()
    for value in values:
        is_whole = der.tags_in(value) == [der.SEQUENCE]
        for name in der.walk(der.first(value)):
            found.add(*name)
            is_whole = is_whole and _is_one_name(*name)
        if not is_whole:
            found.is_whole, known = False, set(found.addresses)
            for tag, content in dict.fromkeys(_loose_names(value)):
                if tag == DNS_NAME or str(ip_address(content)) not in known:
                    found.add(tag, content)
    return found


def read_leading_alt_names(values: Iterable[bytes]) -> AltNames:
    """What earlier releases stored: in each, the names up to any damage, and 65,536 at most."""
    found = AltNames()
    for name in (name for value in values for name in der.elements(der.first(value))):
        found.add(*name)
    return found


def _is_one_name(tag: int, content: bytes) -> bool:
    """A name whose length is too great has the next one inside it."""
    if tag in _TEXT_KINDS:
        return not _STRAY_TAG.search(content.decode(errors="surrogateescape"))
    if tag in _STRUCTURED_KINDS:
        return not {der.DAMAGE, DNS_NAME, IP_ADDRESS}.intersection(der.tags_in(content))
    if tag == _REGISTERED_ID:
        return not any(_loose_names(content))
    return tag == IP_ADDRESS and len(content) in IP_ADDRESS_SIZES


def _loose_names(data: bytes) -> Iterator[der.Element]:
    yield from ((DNS_NAME, match[1]) for match in _LOOSE_NAME.finditer(data))
    yield from ((IP_ADDRESS, match[1] or match[2]) for match in _LOOSE_ADDRESS.finditer(data))
