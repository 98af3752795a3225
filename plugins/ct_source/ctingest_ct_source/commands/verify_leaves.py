"""Rebuilding the Merkle leaves of many rows at once.

This handles the rows that nearly every table has. It leaves the others to `leaf.rebuild`, with
which it must always agree.
"""

import base64
import json
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from ctingest_ct_source.decode.der_cursor import PADDING, DerCursor, Ints, Mask, contents, cut_out
from ctingest_ct_source.decode.fields import Tbs, locate
from ctingest_ct_source.leaf import AUTHORITY_KEY, LAST_TIMESTAMP, POISON, rebuild
from ctingest_ct_source.model.entries import PRECERT, X509
from ctingest_ct_source.x509 import der
from ctingest_ct_source.x509.certificate import EXTENSIONS

_UNREADABLE = (ValueError, LookupError, TypeError, AttributeError, OverflowError, RecursionError)
_USUAL_HINTS = {"extensions", "issuer_key_hash", "issuer", "authority_key_identifier"}


@dataclass(frozen=True)
class _Nearest:
    """What the first object of a `chain` contributes to a leaf."""

    is_usual: bool = False
    key_hash: bytes = b""
    has_index: bool | None = None
    """Whether the leaf's extensions are its index or are empty. None if `cert_link` decides."""
    issuer: bytes = b""
    """With `key_id`, the elements that the log swapped into a precertificate, if it did."""
    key_id: bytes = b""

    @classmethod
    def of(cls, text: str) -> "_Nearest":
        try:
            nearest = json.loads(text)
            hints = nearest.get("leaf", {})
            if not hints.keys() <= _USUAL_HINTS:
                return cls()
            has_index = (
                {"index": True, "": False}[hints["extensions"]] if "extensions" in hints else None
            )
            key_hash = bytes.fromhex(hints.get("issuer_key_hash") or nearest.get("spki_sha256", ""))
            if "issuer" not in hints:
                return cls(True, key_hash, has_index)
            issuer = der.encode(der.SEQUENCE, base64.b64decode(hints["issuer"]))
            key_id = base64.b64decode(hints["authority_key_identifier"])
            return cls(
                True, key_hash, has_index, issuer, key_id and der.encode(der.SEQUENCE, key_id)
            )
        except _UNREADABLE:
            return cls()


def rebuild_all(rows: pa.RecordBatch) -> pa.BinaryArray:
    """The leaf of each row, or null if it has none.

    `seen` is in microseconds. `nearest`, a dictionary, stands for the first object of `chain`.
    """
    leaves, is_usual = _usual_leaves(rows)
    if is_usual.all():
        return leaves
    others = [_rebuild_one(row) for row in rows.filter(~is_usual).to_pylist()]
    return pc.replace_with_mask(leaves, pa.array(~is_usual), pa.array(others, pa.binary()))


def as_mask(values: pa.Array) -> Mask:
    """A null counts as false."""
    return np.asarray(values.fill_null(False))


def _rebuild_one(row: dict[str, object]) -> bytes | None:
    try:
        return rebuild(row | {"chain": [row["nearest"]]})
    except _UNREADABLE:
        return None


def _usual_leaves(rows: pa.RecordBatch) -> tuple[pa.BinaryArray, Mask]:
    """A value for each row, and where that is its leaf."""
    # One more, for the rows whose first object is null.
    distinct = [*map(_Nearest.of, rows["nearest"].dictionary.to_pylist()), _Nearest()]
    codes = np.asarray(rows["nearest"].indices.fill_null(len(distinct) - 1))

    def of_nearest(name: str, kind: pa.DataType) -> pa.Array:
        return pa.array([getattr(each, name) for each in distinct], kind).take(codes)

    is_precert = as_mask(pc.equal(rows["update_type"], PRECERT))
    timestamps, microseconds = np.divmod(np.asarray(rows["seen"].fill_null(-1)), 1000)
    key_hashes = pc.if_else(is_precert, of_nearest("key_hash", pa.binary()), b"")
    is_usual = as_mask(of_nearest("is_usual", pa.bool_()))
    is_usual &= as_mask(pc.equal(rows["update_type"], X509)) | (_sizes(key_hashes) == 32)
    is_usual &= (microseconds == 0) & (timestamps >= 0) & (timestamps <= LAST_TIMESTAMP)
    is_usual &= as_mask(pc.and_(rows["as_der"].is_valid(), rows["cert_link"].is_valid()))

    as_der, precerts = rows["as_der"].fill_null(b""), pa.array(is_precert)
    swapped = (of_nearest(name, pa.binary()).filter(precerts) for name in ("issuer", "key_id"))
    tbs, fits = _logged_tbs(as_der.filter(precerts), *swapped)
    is_usual[is_precert] &= fits
    logged = pc.replace_with_mask(as_der, precerts, tbs)
    is_usual &= _sizes(logged) < 1 << 24

    is_tiled = pc.invert(pc.match_substring(rows["cert_link"], "/get-entries?"))
    has_index = as_mask(pc.coalesce(of_nearest("has_index", pa.bool_()), is_tiled))
    index_extension = 5 << 40 | np.asarray(rows["cert_index"]) % 2**40
    leaves = _join(
        _numbers((0, 2), (timestamps, 8), (is_precert, 2)),
        key_hashes,
        _numbers((_sizes(logged), 3)),
        logged,
        pc.if_else(has_index, _numbers((8, 2), (index_extension, 8)), b"\0\0"),
    )
    return leaves, is_usual


def _logged_tbs(
    precertificates: pa.BinaryArray, issuers: pa.BinaryArray, key_ids: pa.BinaryArray
) -> tuple[pa.BinaryArray, Mask]:
    """What the log made of each precertificate, and whether it is one that this can read.

    The poison goes. In a row that has one of `issuers`, the parts in capitals are replaced.

    | version ... | ISSUER | validity ... key | A3 30 | ... KEY ID ... poison ... |
    """
    if not len(precertificates):
        return precertificates, np.zeros(0, bool)
    offsets, data = contents(pa.concat_arrays([precertificates, pa.array([bytes(PADDING)])]))
    edges = offsets.astype(np.int64)
    cursor = DerCursor(data.data, edges[:-2], edges[1:-1])
    outer = cursor.element(cursor.rows, tag=der.SEQUENCE)
    tbs = locate(cursor, cursor.element(outer, tag=der.SEQUENCE))
    listed, is_swapped = tbs.extension_list, _sizes(issuers) > 0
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
    list_size = sum(map(_sizes, extensions), np.zeros(len(issuers), np.int64))
    list_header = _headers(der.SEQUENCE, list_size)
    parts = (
        cut(tbs.whole.start, tbs.algorithm.stop),
        issuers,
        cut(np.where(is_swapped, tbs.issuer.stop, tbs.algorithm.stop), tbs.key.stop),
        _headers(EXTENSIONS, list_size + _sizes(list_header)),
        list_header,
    )
    size = sum(map(_sizes, parts), list_size)
    fits = ~cursor.needs_fallback & (list_size > 0) & (size < 1 << 16)
    return _join(_headers(der.SEQUENCE, size), *parts, *extensions), fits


def _only_extension(cursor: DerCursor, tbs: Tbs, oid: bytes, wanted: Mask) -> Ints:
    """The starts and stops of an extension that each wanted row must have once.

    For the other rows, both are the end of the list.
    """
    found = tbs.extensions[tbs.extension_ids == int.from_bytes(oid[:5])]
    has_oid = (cursor.matrix(found.start, len(oid)) == np.frombuffer(oid, np.uint8)).all(axis=1)
    found = found[has_oid & (found.size >= len(oid)) & wanted[found.row]]
    cursor.require(cursor.rows, np.bincount(found.row, minlength=len(wanted)) == wanted)
    ends = np.stack([tbs.extension_list.stop] * 2)
    ends[:, found.row] = found.start - _header_sizes(found.size), found.stop
    return ends


def _header_sizes(sizes: Ints) -> Ints:
    return np.asarray(2 + (sizes >= 0x80) + (sizes >= 0x100))


def _headers(tag: int, sizes: Ints) -> pa.BinaryArray:
    """The DER headers for contents of less than 65,536 bytes."""
    widths = _header_sizes(sizes)
    length = np.select([widths == 2, widths == 3], [0, 0x8100], 0x820000) | sizes
    stops = np.arange(1, len(sizes) + 1) * 8
    words = _big_endian(tag << 8 * (widths - 1) | length)
    return cut_out(words.ravel().data, np.stack([stops - widths, stops], axis=1))


def _numbers(*fields: tuple[int | Ints | Mask, int]) -> pa.BinaryArray:
    """For each row, some big-endian numbers, each given with its width in bytes."""
    columns = zip(np.broadcast_arrays(*(values for values, _ in fields)), fields, strict=True)
    matrix = np.hstack([_big_endian(values)[:, -width:] for values, (_, width) in columns])
    offsets = np.arange(len(matrix) + 1, dtype=np.int32) * matrix.shape[1]
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(matrix)]
    return pa.Array.from_buffers(pa.binary(), len(matrix), buffers)


def _big_endian(values: Ints) -> NDArray[np.uint8]:
    return values.astype(">i8").view(np.uint8).reshape(-1, 8)


def _sizes(values: pa.BinaryArray) -> Ints:
    return np.asarray(pc.binary_length(values), np.int64)


def _join(*parts: pa.BinaryArray) -> pa.BinaryArray:
    return pc.binary_join_element_wise(*parts, b"")
