"""Text in certificates: ASN.1 strings and distinguished names."""

from dataclasses import dataclass

from ctingest_certificates.x509 import der

ATTRIBUTE_OIDS = {"C": 6, "CN": 3, "L": 7, "O": 10, "OU": 11, "ST": 8}
WIDE_ENCODINGS = {0x1E: "utf-16-be", 0x1C: "utf-32-be"}  # BMPString and UniversalString

_T61_STRING = 0x14
_CONTROLS = {code: f"\\x{code:02x}" for code in (*range(0x20), *range(0x7F, 0xA0))}
_ATTRIBUTES = {der.oid(f"2.5.4.{arc}"): key for key, arc in ATTRIBUTE_OIDS.items()}


@dataclass(slots=True)
class Name:
    attributes: dict[str, str]
    """The last value of each attribute that we keep, in the order of their keys."""
    common_names: list[str]
    aggregated: str


def text(content: bytes, tag: int = 0) -> str:
    r"""A string's value, with control characters and bytes that do not decode written as \xNN."""
    try:
        value = content.decode(WIDE_ENCODINGS.get(tag, "utf-8"))
    except UnicodeDecodeError:
        # In practice T61String holds UTF-8 if it decodes as that, and Latin-1 if not.
        encoding = "latin-1" if tag == _T61_STRING else WIDE_ENCODINGS.get(tag, "utf-8")
        value = content.decode(encoding, "backslashreplace")
    return value if value.isprintable() else value.translate(_CONTROLS)


def read_name(content: bytes) -> Name:
    last: dict[str, str] = {}
    common_names = []
    for _, group in der.elements(content):
        for _, attribute in der.elements(group):
            pair = der.elements(attribute)
            if len(pair) >= 2 and (key := _ATTRIBUTES.get(pair[0][1])):
                last[key] = value = text(pair[1][1], pair[1][0])
                if key == "CN" and value:
                    common_names.append(value)
    ordered = sorted(last.items())
    return Name(dict(ordered), common_names, "".join([f"/{k}={v}" for k, v in ordered]))


read_issuer = der.cached_if_short(read_name)
