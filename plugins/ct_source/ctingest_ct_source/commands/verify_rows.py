"""Checking a window of stored rows without the log, and hashing their leaves. Runs on workers."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from hashlib import sha256
from itertools import pairwise
from typing import overload

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from ctingest.coverage import IndexSet
from ctingest_certificates.batch.der_cursor import Ints, Mask, cut_out
from ctingest_certificates.columns import UNKNOWN
from ctingest_ct_source.commands.verify_columns import agree_with_leaves
from ctingest_ct_source.commands.verify_leaves import as_mask, rebuild_all
from ctingest_ct_source.model.chains import UNFETCHED_ISSUER
from ctingest_ct_source.model.log import TILE_WIDTH, Log, tile_path
from ctingest_ct_source.proofs import merkle
from ctingest_ct_source.schema import OWN_CHAIN, schema_of

LEAF_COLUMNS = ["cert_index", "update_type", "seen", "cert_link", "as_der", "chain"]
"""Those from which a leaf is rebuilt."""

# The certificates of a batch are copied a few times.
_BATCH_BYTES = 8 << 20
_CHECKED_ROW = np.dtype(
    [("index", "i8"), ("hash", "V32"), ("is_ours", "?"), ("is_intact", "?"), ("is_incomplete", "?")]
)


class Hashes(Sequence[bytes]):
    """Leaf hashes in one buffer. Only those that are asked for become objects."""

    def __init__(self, values: NDArray[np.void]) -> None:
        self._values = values

    def __len__(self) -> int:
        return len(self._values)

    @overload
    def __getitem__(self, which: int) -> bytes: ...
    @overload
    def __getitem__(self, which: slice) -> list[bytes]: ...
    def __getitem__(self, which: int | slice) -> object:
        return self._values[which].tolist()


@dataclass(frozen=True)
class Run:
    """Consecutive rows that are left to prove."""

    start: int
    hashes: Hashes
    is_ours: bool
    root: bytes | None
    """Their hash, if the window is exactly these rows, and they are one node of the tree."""


@dataclass(frozen=True)
class CheckedWindow:
    rows: int
    """How many indexes were expected."""
    bad: IndexSet
    incomplete: IndexSet
    """The rows that lack an issuer that could not be fetched, or a name that can now be read."""
    runs: list[Run]
    foreign_repeats: int
    has_issuer_certificates: bool
    """Whether any of the rows was stored with `--chain-der`."""


@dataclass
class WindowCheck:
    """The `Reducer` for the rows that should have the indexes `expected`."""

    log: Log
    tree_size: int
    columns: Sequence[str]
    deep: bool
    expected: IndexSet
    _checked: list[NDArray[np.void]] = field(default_factory=list)
    _has_issuer_certificates: bool = False

    def add(self, rows: pa.Table) -> None:
        rows = _conform(rows.select(self.columns))
        sizes = np.asarray(pc.binary_length(rows["as_der"]).fill_null(0), np.int64)
        starts = np.unique(sizes.cumsum() // _BATCH_BYTES, return_index=True)[1].tolist()
        self._checked += (self._check(rows[a:b]) for a, b in pairwise([*starts, len(rows)]))

    def result(self) -> CheckedWindow:
        rows = np.concatenate([np.zeros(0, _CHECKED_ROW), *self._checked])
        rows = rows[np.argsort(rows["index"], kind="stable")]
        indexes = rows["index"]
        repeated = IndexSet.of(indexes[1:][indexes[1:] == indexes[:-1]])
        is_fine = rows["is_intact"] & ~repeated.holds(indexes)
        bad = IndexSet.of(indexes[rows["is_ours"] & ~is_fine])
        return CheckedWindow(
            rows=len(self.expected),
            # The file names and statistics include the expected indexes, even if no row has them.
            bad=bad | (self.expected - IndexSet.of(indexes)),
            incomplete=IndexSet.of(indexes[rows["is_incomplete"]]),
            runs=list(self._runs(rows[is_fine & self._is_in_tree(indexes)])),
            foreign_repeats=len(repeated - bad),
            has_issuer_certificates=self._has_issuer_certificates,
        )

    def _runs(self, rows: NDArray[np.void]) -> Iterator[Run]:
        # Our rows are proved separately, so that another program's rows cannot fail their proof.
        breaks = np.flatnonzero((np.diff(rows["index"]) != 1) | np.diff(rows["is_ours"])) + 1
        for run in np.split(rows, breaks) if len(rows) else ():
            start, hashes = int(run["index"][0]), Hashes(run["hash"].copy())
            is_node = len(run).bit_count() == 1 and start % len(run) == 0
            root = merkle.root_of(hashes[:]) if is_node and len(run) == len(self.expected) else None
            yield Run(start, hashes, bool(run["is_ours"][0]), root)

    def _is_in_tree(self, indexes: Ints) -> Mask:
        return (indexes >= 0) & (indexes < self.tree_size)

    def _check(self, table: pa.Table) -> NDArray[np.void]:
        chains = _Chains(table["chain"])
        (rows,) = table.drop_columns("chain").combine_chunks().to_batches()
        inputs = rows.select(LEAF_COLUMNS[:-1]).append_column("nearest", chains.nearest())
        is_intact = as_mask((leaves := rebuild_all(inputs)).is_valid())
        if "sha256" in self.columns:
            is_intact &= _has_own_sha256(rows)
        lacks_names = np.zeros(len(rows), bool)
        if self.deep:
            agree, lacks_names = agree_with_leaves(self.log, rows, leaves)
            is_intact &= agree
        indexes = np.asarray(rows["cert_index"])
        # A head can be stale, so a row past it is not bad for that alone.
        for row in np.flatnonzero(~self._is_in_tree(indexes)).tolist():
            is_intact[row] &= _links_to(int(indexes[row]), rows["cert_link"][row].as_py() or "")
        self._has_issuer_certificates |= bool(chains.matching('"as_der":').any())
        is_marked = chains.matching(OWN_CHAIN) & ~chains.with_null()
        is_unknown = as_mask(pc.equal(rows["update_type"], UNKNOWN))
        checked = np.zeros(len(rows), _CHECKED_ROW)
        checked["index"], checked["is_intact"] = indexes, is_intact
        checked["hash"] = np.frombuffer(b"".join(merkle.leaf_hashes(_each(leaves))), "V32")
        checked["is_incomplete"] = chains.matching(UNFETCHED_ISSUER)
        checked["is_ours"] = is_marked | checked["is_incomplete"] | is_unknown
        checked["is_incomplete"] |= lacks_names & checked["is_ours"]
        return checked


class _Chains:
    """The `chain` column. It has few distinct objects, so each is examined once."""

    def __init__(self, column: pa.ChunkedArray) -> None:
        self._lengths = np.asarray(pc.list_value_length(column).fill_null(0))
        self._rows = np.repeat(np.arange(len(column)), self._lengths)
        self._objects = pc.list_flatten(column).dictionary_encode().combine_chunks()

    def nearest(self) -> pa.DictionaryArray:
        """The first object of each row. An empty chain has an empty one."""
        dictionary = pa.concat_arrays([self._objects.dictionary, pa.array(["{}"])])
        codes = pa.concat_arrays([self._objects.indices, pa.array([len(dictionary) - 1], "int32")])
        firsts = np.where(self._lengths, self._lengths.cumsum() - self._lengths, len(codes) - 1)
        used = codes.take(firsts).dictionary_encode()
        return pa.DictionaryArray.from_arrays(used.indices, dictionary.take(used.dictionary))

    def matching(self, pattern: str) -> Mask:
        """Whether any object of each row matches a regular expression."""
        matches = pc.match_substring_regex(self._objects.dictionary, pattern)
        return self._any(matches.take(self._objects.indices))

    def with_null(self) -> Mask:
        return self._any(self._objects.is_null())

    def _any(self, of_objects: pa.Array) -> Mask:
        return np.bincount(self._rows[as_mask(of_objects)], minlength=len(self._lengths)) > 0


def _conform(rows: pa.Table) -> pa.Table:
    """With plain types, and `seen` as a number, since a changed time need not fit a datetime."""
    kinds = {field.name: field.type for field in schema_of(rows.column_names)}
    kinds["seen"] = pa.int64()
    return pa.table({name: rows[name].cast(kind) for name, kind in kinds.items()})


def _each(values: pa.BinaryArray) -> Iterator[memoryview]:
    _, offsets, data = values.buffers()
    ends = np.frombuffer(offsets, np.int32, len(values) + 1, values.offset * 4).tolist()
    view = memoryview(data or b"")
    return (view[start:stop] for start, stop in pairwise(ends))


def _has_own_sha256(rows: pa.RecordBatch) -> Mask:
    digests = b"".join([sha256(each).digest() for each in _each(rows["as_der"])])
    # 32 bytes are 95 characters, and a colon follows them.
    starts = np.arange(len(rows)) * 96
    texts = cut_out(memoryview(digests.hex(":").upper().encode()), np.c_[starts, starts + 95])
    return as_mask(pc.equal(rows["sha256"], texts.view(pa.string())))


def _links_to(index: int, link: str) -> bool:
    return link.endswith((f"?start={index}&end={index}", tile_path("data", index // TILE_WIDTH)))
