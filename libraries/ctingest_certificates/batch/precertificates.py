"""What a log makes of many precertificates at once. It must agree with `logged_tbs`."""

import base64

import numpy as np
import pyarrow as pa

from ctingest_certificates.batch.der_cursor import DerCursor, Ints, Mask, headers, join, sizes_of
from ctingest_certificates.batch.layout import Tbs, find_extensions, locate
from ctingest_certificates.x509 import der
from ctingest_certificates.x509.certificate import POISON
from ctingest_certificates.x509.framing import EXTENSIONS
from ctingest_certificates.x509.logged_tbs import AUTHORITY_KEY, Hints


def swapped_elements(hints: Hints) -> tuple[bytes, bytes]:
    """The issuer and the key identifier that the log put in, encoded, or else empty."""
    if "issuer" not in hints:
        return b"", b""
    issuer, key_id = (base64.b64decode(hints[k]) for k in ("issuer", "authority_key_identifier"))
    return der.encode(der.SEQUENCE, issuer), key_id and der.encode(der.SEQUENCE, key_id)


def logged_tbs_of(
    precertificates: pa.BinaryArray, issuers: pa.BinaryArray, key_ids: pa.BinaryArray
) -> tuple[pa.BinaryArray, Mask]:
    """What the log made of each precertificate, and whether it is one that this can read.

    The poison goes. In a row that has one of `issuers`, the parts in capitals are replaced.

    | version ... | ISSUER | validity ... key | A3 30 | ... KEY ID ... poison ... |
    """
    if not len(precertificates):
        return precertificates, np.zeros(0, bool)
    cursor = DerCursor.of(precertificates)
    outer = cursor.element(cursor.rows, tag=der.SEQUENCE)
    tbs = locate(cursor, cursor.element(outer, tag=der.SEQUENCE))
    listed, is_swapped = tbs.extension_list, sizes_of(issuers) > 0
    poison = _only_extension(cursor, tbs, POISON, np.ones(len(issuers), bool))
    key_id = _only_extension(cursor, tbs, AUTHORITY_KEY, is_swapped)

    def cut(*ends: Ints) -> pa.BinaryArray:
        """The bytes from the first end to the second, and from the third to the fourth."""
        return cursor.splice(listed.row, np.stack(ends, axis=1))

    extensions = (
        cut(listed.start, *np.minimum(poison, key_id[0]), key_id[0]),
        key_ids,
        cut(key_id[1], *np.maximum(poison, key_id[1]), listed.stop),
    )
    list_size = sum(map(sizes_of, extensions), np.zeros(len(issuers), np.int64))
    list_header = headers(der.SEQUENCE, list_size)
    parts = (
        cut(tbs.whole.start, tbs.algorithm.stop),
        issuers,
        cut(np.where(is_swapped, tbs.issuer.stop, tbs.algorithm.stop), tbs.key.stop),
        headers(EXTENSIONS, list_size + sizes_of(list_header)),
        list_header,
    )
    size = sum(map(sizes_of, parts), list_size)
    fits = ~cursor.needs_fallback & (list_size > 0) & (size < 1 << 16)
    return join(headers(der.SEQUENCE, size), *parts, *extensions), fits


def _only_extension(cursor: DerCursor, tbs: Tbs, oid: bytes, wanted: Mask) -> Ints:
    """The starts and stops of an extension that each wanted row must have once.

    For the other rows, both are the end of the list.
    """
    found = find_extensions(cursor, tbs, oid)
    found = found[wanted[found.row]]
    cursor.require(cursor.rows, np.bincount(found.row, minlength=len(wanted)) == wanted)
    ends = np.stack([tbs.extension_list.stop] * 2)
    ends[:, found.row] = found.start, found.stop
    return ends
