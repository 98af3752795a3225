"""The `leaf_cert` of the certstream protocol, as JSON, for thousands of certificates at once.

It must give the same bytes as `x509.certstream`. To that it leaves what `fields` does, and any
certificate with an address, a repeated extension, or a name that needs quotes or escapes.
"""

import hashlib
from collections.abc import Callable, Sequence
from functools import partial

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ctingest_certificates.batch.der_cursor import DerCursor, Ints, Slices, contents
from ctingest_certificates.batch.fields import Certificates, at_most_one, each_distinct
from ctingest_certificates.batch.layout import find_extensions
from ctingest_certificates.x509 import der
from ctingest_certificates.x509.alt_names import DNS_NAME
from ctingest_certificates.x509.certificate import POISON, read_certificate
from ctingest_certificates.x509.certstream import NO_NAME, leaf_json
from ctingest_certificates.x509.issuers import RENDERERS, name_fields
from ctingest_certificates.x509.names import ATTRIBUTE_OIDS, read_issuer

# Fewer certificates than this are quicker to parse one by one.
_SMALLEST_BATCH = 64
_SUBJECT_KEY_ID = der.oid("2.5.29.14")
_LOWER_HEX, _UPPER_HEX = (
    np.frombuffer(b"".join(form % byte for byte in range(256)), np.uint8).reshape(256, 3)
    for form in (b"%02x:", b"%02X:")
)


def leaves_json(certificates: pa.BinaryArray) -> list[bytes | None]:
    """What `leaf_json` gives for each. None of them may be null."""
    if len(values := certificates.to_pylist()) < _SMALLEST_BATCH:
        return list(map(leaf_json, values))
    leaves = _Leaves(cursor := DerCursor.of(certificates), values).json()
    for row in np.flatnonzero(cursor.needs_fallback).tolist():
        leaves[row] = leaf_json(values[row])
    return leaves


class _Leaves(Certificates):
    def __init__(self, cursor: DerCursor, values: Sequence[bytes]) -> None:
        is_tbs_only = np.zeros(len(cursor), bool)
        super().__init__(cursor, cursor.rows, is_tbs_only, lambda at: read_certificate(values[at]))
        self._values = values

    def json(self) -> list[bytes | None]:
        """That of a row which needs the fallback is meaningless."""
        domains = self._all_domains()  # first, since it checks the framing that the others rely on
        quoted = pa.ListArray.from_arrays(domains.offsets, _join('"', domains.values, '"'))
        sha1 = self._digests(hashlib.sha1)
        members = (
            ('{"subject":', self._subject_json()),
            (',"issuer":', each_distinct(self._cursor.gather(self.tbs.issuer), _issuer_json)),
            (',"serial_number":"', self._serial_number(), '"'),
            (',"not_before":', self._not_before().cast(pa.string())),
            (',"not_after":', self._not_after().cast(pa.string())),
            (',"fingerprint":"', sha1, '","sha1":"', sha1, '"'),
            (',"sha256":"', self._digests(hashlib.sha256), '"'),
            (',"signature_algorithm":"', self._signature_algorithm(), '"'),
            (',"is_ca":false,"extensions":{', self._extension_members(), "}"),
            (',"all_domains":[', pc.binary_join(quoted, ","), "]}"),
        )
        whole = _join(*(part for member in members for part in member))
        return list(whole.view(pa.binary()).to_pylist())

    def _digests(self, algorithm: Callable[[bytes], "hashlib._Hash"]) -> pa.Array:
        digests = pa.array([algorithm(value).digest() for value in self._values], pa.binary())
        return _colon_hex(digests, _UPPER_HEX)

    def _subject_json(self) -> pa.Array:
        parts: list[pa.Array | str] = ["{"]
        for key in NO_NAME:
            value = "null"
            if key == "aggregated":
                value = _join('"', self._subject_aggregated(), '"')
            elif key in ATTRIBUTE_OIDS and len((found := self._subject_values(key)).row):
                quoted = _join('"', self._text_without(found, b'"\\'), '"')
                value = self._last_in_each_row(found.row, quoted).fill_null("null")
            parts += [f'"{key}":', value, ","]
        return _join(*parts[:-1], "}")

    def _extension_members(self) -> pa.Array:
        """Each is made with a comma before it, and then the first comma is cut off."""
        members = [self._rendered(oid) for oid in RENDERERS]
        members.append(self._alt_names())
        poisoned = find_extensions(self._cursor, self.tbs, POISON).row
        members.append(self._each_row(poisoned, pa.repeat(',"ctlPoisonByte":true', len(poisoned))))
        return _sliced(_join(*members), 1)

    def _rendered(self, oid: bytes) -> pa.Array:
        """Most extensions are the same in all of a CA's certificates, but a key's id is not."""
        cursor, encoded = self._cursor, der.encode(der.OID, oid)
        found = cursor.in_order(find_extensions(cursor, self.tbs, encoded))
        at_most_one(cursor, found)
        extension = cursor.element(found)
        at = extension.start + len(encoded)
        value = cursor.last(extension, at + 3 * (cursor.number(at, 2) == 0x0101))
        if oid != _SUBJECT_KEY_ID:
            texts = each_distinct(cursor.gather(value), partial(_extension_member, oid=oid))
            return self._each_row(found.row, texts)
        key_id = cursor.last(value, tag=der.OCTET_STRING)
        cursor.require(key_id, key_id.size > 0)
        digits = _colon_hex(cursor.gather(key_id), _LOWER_HEX)
        return self._each_row(found.row, _join(f',"{RENDERERS[oid][0]}":"keyid:', digits, '"'))

    def _alt_names(self) -> pa.Array:
        names = self._sans
        self._cursor.require(names, names.tag == DNS_NAME)
        rows, firsts = np.unique(names.row, return_index=True)
        offsets = np.append(firsts, len(names.row)).astype(np.int32)
        lists = pa.ListArray.from_arrays(offsets, self._text_without(names, b'"\\ '))
        texts = _join(',"subjectAltName":"DNS:', pc.binary_join(lists, ", DNS:"), '"')
        return self._each_row(rows, texts)

    def _text_without(self, slices: Slices, characters: bytes) -> pa.Array:
        texts = self._cursor.text(slices)
        offsets, data = contents(texts)
        (found,) = np.any([data == each for each in characters], axis=0).nonzero()
        self._cursor.needs_fallback[slices.row[offsets.searchsorted(found, "right") - 1]] = True
        return texts

    def _each_row(self, rows: Ints, texts: pa.Array) -> pa.Array:
        return self._last_in_each_row(rows, texts).fill_null("")


def _issuer_json(name: bytes) -> str:
    return msgspec.json.encode(NO_NAME | name_fields(read_issuer(name))).decode()


@der.cached_if_short
def _extension_member(value: bytes, oid: bytes) -> str:
    label, render = RENDERERS[oid]
    return f',"{label}":{msgspec.json.encode(text).decode()}' if (text := render(value)) else ""


def _colon_hex(values: pa.BinaryArray, digits: np.ndarray) -> pa.Array:
    offsets, data = contents(values)
    buffers = pa.py_buffer(offsets * 3), pa.py_buffer(digits.take(data, axis=0))
    return _sliced(pa.StringArray.from_buffers(len(values), *buffers), 0, -1)


def _sliced(texts: pa.Array, start: int, stop: int = 1 << 30) -> pa.Array:
    """By bytes, which is quicker than by characters."""
    return pc.binary_slice(texts.view(pa.binary()), start, stop).view(pa.string())


def _join(*parts: pa.Array | str) -> pa.Array:
    return pc.binary_join_element_wise(*parts, "")
