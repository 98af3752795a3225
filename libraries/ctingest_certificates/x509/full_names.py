"""Names as people read them: distinguished names with every attribute, and general names."""

from ipaddress import ip_address, ip_network

from ctingest_certificates.formatting import attribute_text, quoted
from ctingest_certificates.x509 import der
from ctingest_certificates.x509.alt_names import DNS_NAME, IP_ADDRESS, IP_ADDRESS_SIZES
from ctingest_certificates.x509.issuers import URI
from ctingest_certificates.x509.names import ATTRIBUTE_OIDS, WIDE_ENCODINGS, text

# OpenSSL's labels. Any other attribute is known by its OID.
_LABELS = {
    **{f"2.5.4.{arc}": key for key, arc in ATTRIBUTE_OIDS.items()},
    "2.5.4.4": "SN",
    "2.5.4.5": "serialNumber",
    "2.5.4.9": "street",
    "2.5.4.12": "title",
    "2.5.4.13": "description",
    "2.5.4.15": "businessCategory",
    "2.5.4.17": "postalCode",
    "2.5.4.18": "postOfficeBox",
    "2.5.4.20": "telephoneNumber",
    "2.5.4.41": "name",
    "2.5.4.42": "GN",
    "2.5.4.43": "initials",
    "2.5.4.45": "x500UniqueIdentifier",
    "2.5.4.46": "dnQualifier",
    "2.5.4.65": "pseudonym",
    "2.5.4.97": "organizationIdentifier",
    "0.9.2342.19200300.100.1.1": "UID",
    "0.9.2342.19200300.100.1.25": "DC",
    "1.2.643.3.131.1.1": "INN",
    "1.2.643.100.1": "OGRN",
    "1.2.840.113549.1.9.1": "emailAddress",
    "1.2.840.113549.1.9.2": "unstructuredName",
    "1.3.6.1.4.1.311.60.2.1.1": "jurisdictionL",
    "1.3.6.1.4.1.311.60.2.1.2": "jurisdictionST",
    "1.3.6.1.4.1.311.60.2.1.3": "jurisdictionC",
}
_STRING_TAGS = {0x0C, *range(0x12, 0x17), *range(0x19, 0x1C), *WIDE_ENCODINGS}
_TEXT_KINDS = {0x81: "email", DNS_NAME: "DNS", URI: "URI"}
_DIRECTORY_NAME, _REGISTERED_ID = 0xA4, 0x88
_UNREADABLE = "(unreadable)"


def full_name(content: bytes) -> str:
    """In the certificate's order, such as `C=US, O="Example, Inc.", OU=A + OU=B, CN=R1`."""
    return ", ".join(
        " + ".join(_attribute(each) for _, each in der.checked_elements(group)) or _UNREADABLE
        for _, group in der.checked_elements(content)
    )


def _attribute(content: bytes) -> str:
    parts = der.elements(content)
    if len(parts) < 2:
        return _UNREADABLE
    oid, (tag, value) = der.dotted(parts[0][1]), parts[1]
    label = _LABELS.get(oid, oid)
    if tag in _STRING_TAGS:
        return attribute_text(label, text(value, tag))
    return f"{label}=#{der.encode(tag, value).hex().upper()}"


def general_names(names: bytes, address_label: str = "IP") -> str:
    return ", ".join(general_name(*name, address_label) for name in der.elements(names))


def general_name(tag: int, content: bytes, address_label: str = "IP") -> str:
    """Such as `DNS:example.com`. A value that could be taken for several names is quoted."""
    if tag == IP_ADDRESS and len(content) in IP_ADDRESS_SIZES:
        return f"{address_label}:{ip_address(content)}"
    if tag in _TEXT_KINDS:
        value = text(content)
        is_misleading = any(each in value for each in (", ", "; ", '"'))
        return f"{_TEXT_KINDS[tag]}:{quoted(value) if is_misleading else value}"
    if tag == _DIRECTORY_NAME:
        return f"DirName:({full_name(der.first(content))})"
    if tag == _REGISTERED_ID:
        return f"Registered ID:{der.dotted(content)}"
    return f"other:{content.hex()}"


def subtree(tag: int, content: bytes) -> str:
    """A general name in a name constraint, where an address is followed by its mask."""
    half, is_odd = divmod(len(content), 2)
    if tag != IP_ADDRESS or is_odd or half not in IP_ADDRESS_SIZES:
        return general_name(tag, content)
    address, mask = ip_address(content[:half]), ip_address(content[half:])
    length = int(mask).bit_count()
    is_prefix = ip_network((address, length), strict=False).netmask == mask
    return f"IP:{address}/{length if is_prefix else mask}"
