"""Rebuilding the Merkle leaves of many rows at once.

This handles the rows that nearly every table has. It leaves the others to `leaf.rebuild`, with
which it must always agree.
"""

import json
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ctingest_certificates.batch.der_cursor import Ints, Mask, big_endian, join, sizes_of
from ctingest_certificates.batch.precertificates import logged_tbs_of, swapped_elements
from ctingest_certificates.columns import PRECERT, X509
from ctingest_certificates.x509.logged_tbs import UNREADABLE
from ctingest_ct_source.leaf import LAST_TIMESTAMP, rebuild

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
            return cls(True, key_hash, has_index, *swapped_elements(hints))
        except UNREADABLE:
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
    except UNREADABLE:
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
    is_usual &= as_mask(pc.equal(rows["update_type"], X509)) | (sizes_of(key_hashes) == 32)
    is_usual &= (microseconds == 0) & (timestamps >= 0) & (timestamps <= LAST_TIMESTAMP)
    is_usual &= as_mask(pc.and_(rows["as_der"].is_valid(), rows["cert_link"].is_valid()))

    as_der, precerts = rows["as_der"].fill_null(b""), pa.array(is_precert)
    swapped = (of_nearest(name, pa.binary()).filter(precerts) for name in ("issuer", "key_id"))
    tbs, fits = logged_tbs_of(as_der.filter(precerts), *swapped)
    is_usual[is_precert] &= fits
    logged = pc.replace_with_mask(as_der, precerts, tbs)
    is_usual &= sizes_of(logged) < 1 << 24

    is_tiled = pc.invert(pc.match_substring(rows["cert_link"], "/get-entries?"))
    has_index = as_mask(pc.coalesce(of_nearest("has_index", pa.bool_()), is_tiled))
    index_extension = 5 << 40 | np.asarray(rows["cert_index"]) % 2**40
    leaves = join(
        _numbers((0, 2), (timestamps, 8), (is_precert, 2)),
        key_hashes,
        _numbers((sizes_of(logged), 3)),
        logged,
        pc.if_else(has_index, _numbers((8, 2), (index_extension, 8)), b"\0\0"),
    )
    return leaves, is_usual


def _numbers(*fields: tuple[int | Ints | Mask, int]) -> pa.BinaryArray:
    """For each row, some big-endian numbers, each given with its width in bytes."""
    columns = zip(np.broadcast_arrays(*(values for values, _ in fields)), fields, strict=True)
    matrix = np.hstack([big_endian(values)[:, -width:] for values, (_, width) in columns])
    offsets = np.arange(len(matrix) + 1, dtype=np.int32) * matrix.shape[1]
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(matrix)]
    return pa.Array.from_buffers(pa.binary(), len(matrix), buffers)
