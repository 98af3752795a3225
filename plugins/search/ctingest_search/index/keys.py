"""The keys of the index: those that rows have, and those in which a term's matches lie.

Each kind of key is sorted apart from the others.

names       A name's reading with its bytes reversed, so that a domain is a range.
wildcards   The same for a reading with an irregular wildcard, after its reversed `fixed_suffix`
            and a zero byte.
addresses   An IP address, packed.
a hex       The CRC-32 of the value, which the row has to confirm. Its first bytes would not do,
column      as a CA's serial numbers may share them.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from zlib import crc32

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from ctingest_certificates.patterns.address_names import AddressNames
from ctingest_certificates.patterns.exclusions import Excluding
from ctingest_certificates.patterns.name_patterns import NameFilter, NamePatterns
from ctingest_certificates.patterns.names import Positions, Readings, fixed_suffix
from ctingest_certificates.patterns.terms import (
    HEX_DIGITS,
    Addresses,
    HexValues,
    Term,
    packed,
    plain_hex,
    rows_of,
)

COLUMNS = (NamePatterns.column, Addresses.column, *HEX_DIGITS)
"""The columns that are indexed, as far as a table gives them."""
NAMES, WILDCARDS, ADDRESSES = "names", "wildcards", "addresses"
TBS = "tbs_sha256"
"""A column and a kind of key, which the segments that release 0.2 wrote do not have."""

Key = bytes | int
Range = tuple[Key, Key]
"""Its first and its last key."""


@dataclass(frozen=True)
class RowKeys:
    """Keys of one kind, from a batch of rows."""

    kind: str
    keys: pa.Array
    rows: NDArray[np.int64]
    """For each key, the number of its row."""
    is_verbatim: bool = False
    """Whether each key is a name as the row has it, but for its case."""


@dataclass(frozen=True)
class Probe:
    """Where the matches of a term are, among the keys of one kind."""

    kind: str
    ranges: Sequence[Range]
    """In order, and apart."""
    hits: Callable[[pa.Array], Positions] = lambda keys: np.arange(len(keys))
    """Which of some keys in those ranges match."""


def keys_in(column: str, values: pa.Array) -> Iterator[RowKeys]:
    if column == NamePatterns.column:
        yield from _name_keys(values)
    elif column == Addresses.column:
        keys = pa.array(map(packed, values.flatten().to_pylist()), pa.binary())
        yield RowKeys(ADDRESSES, keys, rows_of(values))
    else:
        checksums = np.fromiter(map(crc32, plain_hex(column, values)), np.int64, len(values))
        yield RowKeys(column, pa.array(checksums), np.arange(len(values)))


def names_in(keys: pa.Array) -> pa.Array:
    """The readings that keys of the kind `NAMES` stand for."""
    return pc.binary_reverse(keys).view(pa.string())


def probes_for(term: Term) -> list[Probe] | None:
    """None if the index cannot find the term's matches."""
    if isinstance(term, Excluding):
        probes = probes_for(term.inner)
        return probes and [
            replace(each, hits=partial(_hits_of, term, each.kind)) for each in probes
        ]
    if isinstance(term, NamePatterns):
        return None if "*" in term.globs else _name_probes(term)
    if isinstance(term, NameFilter):
        everything = [_ending_with("")]
        ranges = _address_ranges(term.has_ipv6) if isinstance(term, AddressNames) else everything
        return [
            Probe(NAMES, ranges, partial(_hits_of, term, NAMES)),
            Probe(WILDCARDS, everything, partial(_hits_of, term, WILDCARDS)),
        ]
    if isinstance(term, Addresses):
        return [Probe(ADDRESSES, term.ranges)]
    if isinstance(term, HexValues) and term.column in COLUMNS:
        return [Probe(term.column, [(key, key) for key in sorted(term.checksums)])]
    return None


def _name_keys(lists: pa.Array) -> Iterator[RowKeys]:
    readings, rows = Readings.of(lists.flatten()), rows_of(lists)
    plain = readings.lowered.filter(readings.is_plain)
    yield RowKeys(NAMES, _reversed(plain), rows[readings.is_plain], is_verbatim=True)
    rows, is_irregular = rows[readings.origins], readings.is_irregular
    yield RowKeys(NAMES, _reversed(readings.others.filter(~is_irregular)), rows[~is_irregular])
    irregular = readings.others.filter(is_irregular).to_pylist()
    marked = pa.array([f"{text}\0{fixed_suffix(text)}" for text in irregular], pa.string())
    yield RowKeys(WILDCARDS, _reversed(marked), rows[is_irregular])


def _hits_of(term: NameFilter, kind: str, keys: pa.Array) -> Positions:
    if kind == NAMES:
        return term.regular_hits(names_in(keys))
    readings = pa.array([key[::-1].partition(b"\0")[0] for key in keys.to_pylist()], pa.string())
    return term.any_hits(readings, np.arange(len(keys)))


def _name_probes(patterns: NamePatterns) -> list[Probe]:
    below = list(map(_ending_with, patterns.suffixes))
    equal = [(key, key) for key in (name.encode()[::-1] for name in patterns.whole_names)]
    globs = [_ending_with(_suffix_of(glob)) for glob in patterns.globs]
    parents = [*patterns.by_parent, *patterns.domains, *patterns.parents]
    marked = [_ending_with("")] if globs else [_ending_with(f"\0{each}") for each in parents]
    names = Probe(NAMES, _joined(below + equal + globs))
    if globs:  # the other ranges have nothing but matches
        names = replace(names, hits=partial(_hits_of, patterns, NAMES))
    return [
        names,
        Probe(WILDCARDS, _joined(below + marked), partial(_hits_of, patterns, WILDCARDS)),
    ]


def _address_ranges(has_ipv6: bool) -> list[tuple[bytes, bytes]]:
    """Where the names that could be addresses are. They leave out top-level domains such as .de."""
    ranges = [(b"0", b":\xff")]
    for last in "abcdef" if has_ipv6 else "":
        ranges.append((f"{last}0".encode(), f"{last}:".encode() + b"\xff"))
        for end in (last + before for before in "abcdef"):
            ranges += [
                (f"{end}{low}".encode(), f"{end}{high}".encode() + b"\xff")
                for low, high in ("0:", "af")
            ]
    return ranges


def _suffix_of(glob: str) -> str:
    """The last labels that each match has, in Unicode and in punycode alike."""
    _, *labels = glob.rpartition("*")[2].split(".")
    kept = next(
        (n for n, s in enumerate(labels[::-1]) if not s.isascii() or "xn--" in s), len(labels)
    )
    return "".join(f".{label}" for label in labels[len(labels) - kept :])


def _ending_with(suffix: str) -> tuple[bytes, bytes]:
    first = suffix.encode()[::-1]
    return first, first + b"\xff"  # which UTF-8 never has


def _joined(ranges: list[tuple[bytes, bytes]]) -> list[tuple[bytes, bytes]]:
    joined: list[tuple[bytes, bytes]] = []
    for first, last in sorted(ranges):
        if joined and first <= joined[-1][1]:
            joined[-1] = joined[-1][0], max(joined[-1][1], last)
        else:
            joined.append((first, last))
    return joined


def _reversed(texts: pa.Array) -> pa.Array:
    return pc.binary_reverse(texts.view(pa.binary()))
