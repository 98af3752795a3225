"""Whether the tags and lengths that lead to a certificate's names are sound.

If they are not, the tolerant parser may have passed over a name that another parser would find.
"""

from ctingest_certificates.x509 import der
from ctingest_certificates.x509.der import BIT_STRING, BOOLEAN, OCTET_STRING, OID, SEQUENCE, SET

VERSION, EXTENSIONS = 0xA0, 0xA3
SUBJECT_ALT_NAME = der.oid("2.5.29.17")
OID_PADDING = b"\x80"
"""It is forbidden at the start of an OID's number, where some parsers skip it."""

_COMMON_NAME = der.oid("2.5.4.3")
_UNIQUE_IDS = (0x81, 0x82, 0xA1, 0xA2)


def is_sound_certificate(data: bytes) -> bool:
    """Of its outer layer, as far as that shows where the TBSCertificate ends."""
    return der.tags_in(data) == [SEQUENCE] and der.tags_in(der.first(data))[:2] == [SEQUENCE] * 2


def is_sound_tbs(content: bytes) -> bool:
    """Of the fields, the subject and the list of extensions. `alt_names` judges the SANs."""
    parts = der.checked_elements(content)
    if parts and parts[0][0] == VERSION:
        del parts[0]
    tags = [tag for tag, _ in parts]
    if tags[1:6] != [SEQUENCE] * 5 or not set(tags[6:]) <= {*_UNIQUE_IDS, EXTENSIONS}:
        return False
    lists = [listed for tag, listed in parts[6:] if tag == EXTENSIONS]
    if not lists:  # the field before them may have swallowed them
        is_key = der.tags_in(parts[5][1]) == [SEQUENCE, BIT_STRING]
        if not is_key or SUBJECT_ALT_NAME in b"".join(each for _, each in parts[6:]):
            return False
    return _is_sound_subject(parts[4][1]) and all(map(_is_sound_list, lists))


def _is_sound_subject(content: bytes) -> bool:
    return all(
        tag == SET and all(_is_sound_attribute(*each) for each in der.checked_elements(group))
        for tag, group in der.checked_elements(content)
    )


def _is_sound_attribute(tag: int, content: bytes) -> bool:
    pair = der.checked_elements(content)
    if tag != SEQUENCE or len(pair) != 2 or pair[0][0] != OID or pair[1][0] == der.DAMAGE:
        return False
    (_, oid), (kind, _) = pair
    if oid == _COMMON_NAME:
        return not kind & der.CONSTRUCTED  # a string in pieces is not joined
    return oid.replace(OID_PADDING, b"") != _COMMON_NAME


def _is_sound_list(content: bytes) -> bool:
    extensions = der.checked_elements(der.first(content))
    return der.tags_in(content) == [SEQUENCE] and all(_is_sound_extension(*e) for e in extensions)


@der.cached_if_short
def _has_sound_parts(extension: bytes) -> bool:
    if der.tags_in(extension) not in ([OID, OCTET_STRING], [OID, BOOLEAN, OCTET_STRING]):
        return len(extension) <= len(SUBJECT_ALT_NAME)  # which leaves no room for a name
    oid = der.first(extension, OID)
    return oid == SUBJECT_ALT_NAME or oid.replace(OID_PADDING, b"") != SUBJECT_ALT_NAME


def _is_sound_extension(tag: int, content: bytes) -> bool:
    return tag == SEQUENCE and _has_sound_parts(content)
