"""The batch reader for leaves: their framing, and which of them need no hints (see `leaf`)."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow.compute as pc

from ctingest_ct_source import der
from ctingest_ct_source.columns import Tbs, locate
from ctingest_ct_source.leaf import LAST_TIMESTAMP, POISON
from ctingest_ct_source.walk import Ints, Mask, Slices, Walk


@dataclass(frozen=True)
class Framing:
    timestamps: Ints
    is_precertificate: Mask
    logged: Slices
    extensions: Slices


def read_framing(walk: Walk) -> Framing:
    leaves = walk.rows
    timestamps, kind = walk.number(leaves.start + 2, 8), walk.number(leaves.start + 10, 2)
    start = leaves.start + np.where(kind == 1, 47, 15)
    stop = start + walk.number(start - 3, 3)
    whole = (walk.number(leaves.start, 2) == 0) & (stop + 2 + walk.number(stop, 2) == leaves.stop)
    walk.require(leaves, whole & (kind <= 1) & (timestamps >= 0) & (timestamps <= LAST_TIMESTAMP))
    logged, extensions = leaves.between(start, stop), leaves.between(stop + 2, leaves.stop)
    return Framing(timestamps, kind == 1, logged, extensions)


def usual_extensions(walk: Walk, framing: Framing, indexes: Ints, *, tiled: bool) -> Mask:
    """Whether each leaf has its index for extensions in a static log, and none in any other."""
    found = framing.extensions
    if not tiled:
        return np.asarray(found.size == 0)
    return np.asarray(
        (found.size == 8) & (walk.number(found.start, 8) == 5 << 40 | indexes % 2**40)
    )


def just_unpoisoned(walk: Walk, tbs: Tbs, rows: Ints, precertificates: Sequence[bytes]) -> Mask:
    """For the given rows, whether what was logged is the precertificate's TBS less the poison.

    precertificate  | version ... key | A3 30 | extensions | poison | extensions |
    logged          | version ... key | A3 30 | extensions | extensions |
    """
    other = Walk(precertificates)
    outer = other.element(other.rows, tag=der.SEQUENCE)
    signed = locate(other, other.element(outer, tag=der.SEQUENCE))
    prefixes = other.matrix(signed.extensions.start, len(POISON))
    marked = (prefixes == np.frombuffer(POISON, np.uint8)).all(axis=1)
    poison = signed.extensions[marked & (signed.extensions.size >= len(POISON))]
    other.require(poison, poison.size < 0x80)
    other.require(other.rows, np.bincount(poison.row, minlength=len(rows)) == 1)
    before, after = signed.extension_list.start.copy(), signed.extension_list.start.copy()
    before[poison.row], after[poison.row] = poison.start - 2, poison.stop
    theirs = (
        signed.whole.between(signed.whole.start, signed.key.stop),
        signed.whole.between(signed.extension_list.start, before),
        signed.whole.between(after, signed.extension_list.stop),
    )
    listed = tbs.extension_list[rows]
    cut = np.clip(listed.start + theirs[1].size, listed.start, listed.stop)
    ours = (
        listed.between(tbs.whole.start[rows], tbs.key.stop[rows]),
        listed.between(listed.start, cut),
        listed.between(cut, listed.stop),
    )
    same = ~other.odd & ~walk.odd[rows] & (listed.size > 0)
    for mine, its in zip(ours, theirs, strict=True):
        same &= np.asarray(pc.equal(walk.gather(mine), other.gather(its)))
    return np.asarray(same)
