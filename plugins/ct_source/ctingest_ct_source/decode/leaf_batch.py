"""The batch parser for leaves: their framing, and how each differs from its precertificate."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ctingest_certificates.batch.der_cursor import DerCursor, Ints, Mask, Slices
from ctingest_certificates.batch.layout import Tbs, find_extensions, locate
from ctingest_certificates.x509 import der
from ctingest_certificates.x509.certificate import POISON
from ctingest_certificates.x509.logged_tbs import AUTHORITY_KEY
from ctingest_ct_source.leaf import LAST_TIMESTAMP


@dataclass(frozen=True)
class Framing:
    timestamps: Ints
    is_precertificate: Mask
    logged: Slices
    extensions: Slices


def read_framing(cursor: DerCursor) -> Framing:
    leaves = cursor.rows
    timestamps, kind = cursor.number(leaves.start + 2, 8), cursor.number(leaves.start + 10, 2)
    start = leaves.start + np.where(kind == 1, 47, 15)
    stop = start + cursor.number(start - 3, 3)
    whole = (cursor.number(leaves.start, 2) == 0) & (
        stop + 2 + cursor.number(stop, 2) == leaves.stop
    )
    cursor.require(leaves, whole & (kind <= 1) & (timestamps >= 0) & (timestamps <= LAST_TIMESTAMP))
    logged, extensions = leaves.between(start, stop), leaves.between(stop + 2, leaves.stop)
    return Framing(timestamps, kind == 1, logged, extensions)


def usual_extensions(cursor: DerCursor, framing: Framing, indexes: Ints, is_tiled: Mask) -> Mask:
    """Whether each leaf has its index for extensions in a static log, and none in any other."""
    found = framing.extensions
    has_index = (found.size == 8) & (cursor.number(found.start, 8) == 5 << 40 | indexes % 2**40)
    return np.asarray(np.where(is_tiled, has_index, found.size == 0))


@dataclass(frozen=True)
class TbsComparison:
    """How some logged TBSCertificates compare with their precertificates'."""

    fits: Mask
    """They differ by the poison, and at most by the issuer and its key identifier too."""
    swap: pa.Array
    """Of those that fit: equal for two rows only if the log changed them in the same way."""


def compare(cursor: DerCursor, tbs: Tbs, rows: Ints, other: DerCursor) -> TbsComparison:
    """`other` has the precertificates of `rows`.

    Under a signing certificate, the log swaps the parts in capitals for the real CA's.

    precertificate  | version ... | ISSUER | validity ... key | A3 30 | ... KEY ID ... poison ... |
    logged          | version ... | ISSUER | validity ... key | A3 30 | ... KEY ID ...        ... |
    """
    outer = other.element(other.rows, tag=der.SEQUENCE)
    signed = locate(other, other.element(outer, tag=der.SEQUENCE))
    logged = _Parts.of(cursor, tbs, rows)
    submitted = _Parts.of(other, signed, other.rows.row)
    fits = logged.is_usual & submitted.is_usual & (logged.poisons == 0) & (submitted.poisons == 1)
    fits &= (logged.key_id_at == submitted.key_id_at) & (tbs.extension_list.size[rows] > 0)
    for left, right in zip(logged.fixed, submitted.fixed, strict=True):
        fits &= np.asarray(pc.equal(left, right))
    return TbsComparison(
        fits, pc.if_else(pc.equal(logged.swappable, submitted.swappable), b"", logged.swappable)
    )


@dataclass(frozen=True)
class _Parts:
    """TBSCertificates, cut around the two parts that a log may swap, and without the poison."""

    is_usual: Mask
    poisons: Ints
    key_id_at: Ints
    """Its offset among the other extensions, or -1."""
    swappable: pa.Array
    fixed: tuple[pa.Array, ...]

    @classmethod
    def of(cls, cursor: DerCursor, tbs: Tbs, rows: Ints) -> "_Parts":
        listed = tbs.extension_list[rows]
        key_ids, key_id = _find(cursor, tbs, rows, AUTHORITY_KEY)
        poisons, poison = _find(cursor, tbs, rows, POISON)
        is_usual = ~cursor.needs_fallback[rows] & (key_ids <= 1) & (key_id.tag == der.SEQUENCE)
        is_late = poison.start < key_id.start
        key_id_at = np.where(key_ids, key_id.start - listed.start - poison.size * is_late, -1)

        def cut(*edges: Ints) -> pa.Array:
            """The bytes from the first edge to the second, the third to the fourth, and so on."""
            return cursor.splice(listed.row, np.stack(edges, axis=1))

        holes = np.sort([key_id.start, key_id.stop, poison.start, poison.stop], axis=0)
        issuer = tbs.algorithm.stop[rows], tbs.issuer.stop[rows]
        fixed = (
            cut(tbs.whole.start[rows], issuer[0]),
            cut(issuer[1], tbs.key.stop[rows]),
            cut(listed.start, *holes, listed.stop),
        )
        return cls(is_usual, poisons, key_id_at, cut(*issuer, key_id.start, key_id.stop), fixed)


def _find(cursor: DerCursor, tbs: Tbs, rows: Ints, oid: bytes) -> tuple[Ints, Slices]:
    """How many extensions of a kind each row has, and one, with its header, or the list's end."""
    found, listed = find_extensions(cursor, tbs, oid), tbs.extension_list
    start, stop, tag = listed.stop.copy(), listed.stop.copy(), listed.tag.copy()
    start[found.row], stop[found.row], tag[found.row] = found.start, found.stop, found.tag
    counts = np.bincount(found.row, minlength=len(cursor))
    return counts[rows], Slices(listed.row, start, stop, tag)[rows]
