"""From pages of entries to a batch of rows.

The batch parsers read all entries at once, and mark those that are unusual in any way. The tolerant
parsers in `x509` then read the marked ones, one at a time.
"""

import hashlib
import logging
from collections.abc import Sequence
from functools import cached_property
from itertools import accumulate, pairwise
from itertools import chain as concatenate

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from ctingest import Batch
from ctingest_certificates.batch.der_cursor import PADDING, DerCursor, Ints, contents, cut_out
from ctingest_certificates.batch.fields import HEX, Certificates
from ctingest_certificates.columns import PRECERT, UNKNOWN, X509
from ctingest_certificates.x509.certificate import UNPARSED, Certificate, read_certificate, read_tbs
from ctingest_certificates.x509.columns import VALUES
from ctingest_certificates.x509.logged_tbs import Hints
from ctingest_ct_source import leaf
from ctingest_ct_source.decode import leaf_batch
from ctingest_ct_source.model.chains import Chain
from ctingest_ct_source.model.entries import Entry, read_entry
from ctingest_ct_source.model.entry_buffer import EntryBuffer
from ctingest_ct_source.model.log import Log
from ctingest_ct_source.protocols.page import Page
from ctingest_ct_source.schema import SCHEMA

logger = logging.getLogger("ctingest.ct")

# Repeated in each row, the chain would be twice the size of all the other columns together.
_CHAIN = pa.field("chain", pa.list_(pa.dictionary(pa.int32(), pa.string())), False)
_HASHES = {"fingerprint": "sha1", "sha1": "sha1", "sha256": "sha256"}

LogPages = tuple[Log, Sequence[Page]]


def decode(
    log: Log, pages: Sequence[Page], schema: pa.Schema = SCHEMA, *, quiet: bool = False
) -> Batch:
    return decode_together([(log, pages)], schema, quiet=quiet)[0]


def decode_together(
    parts: Sequence[LogPages], schema: pa.Schema = SCHEMA, *, quiet: bool = False
) -> list[Batch]:
    """A batch for each part, with the fixed cost of one. Only the schema's columns are computed."""
    batch = _Batch(parts, quiet)
    fields = (_CHAIN if field.name == "chain" else field for field in schema)
    rows = pa.record_batch(batch.read(schema.names), pa.schema(fields, schema.metadata))
    unusual, has_chains = batch.certificates.unusual, "chain" in schema.names
    unparsed = [row for row, found in unusual.items() if found.signature_algorithm == UNPARSED]
    batches = []
    for (_, pages), (start, stop) in zip(parts, pairwise(batch.edges), strict=True):
        # Copied, since a slice would keep the rows of every part in memory.
        own = pa.concat_batches([rows[start:stop]]) if len(parts) > 1 else rows
        chains = (chain for page in pages if has_chains for chain in page.chains)
        batches.append(
            Batch(
                pa.Table.from_batches([own]),
                unparsed=sum(start <= row < stop for row in unparsed),
                incomplete=sum(not chain.is_complete for chain in chains),
            )
        )
    return batches


def parse_entry(entry: Entry) -> Certificate:
    """A precertificate's fields come from the part that the tree covers."""
    return (read_tbs if entry.update_type == PRECERT else read_certificate)(entry.logged)


class _Batch:
    """Each column that is not a hash or a certificate's field is an attribute."""

    def __init__(self, parts: Sequence[LogPages], quiet: bool) -> None:
        pages = [page for _, each in parts for page in each]
        sizes = [sum(len(page.chains) for page in each) for _, each in parts]
        self.edges = [0, *accumulate(sizes)]
        self.cert_index: Ints = np.concatenate([np.arange(each.start, each.stop) for each in pages])
        self._part_of_row = np.repeat(np.arange(len(parts)), sizes)
        self._logs, self._quiet = [log for log, _ in parts], quiet
        self._entries = entries = EntryBuffer.join([page.entries for page in pages], PADDING)
        self._chains = list(concatenate.from_iterable(page.chains for page in pages))
        self._cursor = cursor = DerCursor(entries.data, entries.edges[:, 0], entries.edges[:, 1])
        self._framing = framing = leaf_batch.read_framing(cursor)
        self.certificates = Certificates(
            cursor,
            framing.logged,
            framing.is_precertificate,
            lambda row: parse_entry(_entry(entries, row)),
        )

    def read(self, names: Sequence[str]) -> list[pa.Array]:
        # These come first, since they decide which rows need the fallback.
        fields = self.certificates.read(name for name in names if name in VALUES)
        if hashes := [name for name in names if name in _HASHES]:
            digests = _digests(self.as_der, list(dict.fromkeys(map(_HASHES.__getitem__, hashes))))
            fields |= {name: digests[_HASHES[name]] for name in hashes}
        return [fields[name] if name in fields else getattr(self, name) for name in names]

    @property
    def update_type(self) -> pa.Array:
        usual = pc.if_else(self._framing.is_precertificate, PRECERT, X509)
        return self._cursor.with_fallback(usual, (e.update_type for e in self._unusual.values()))

    @cached_property
    def seen(self) -> pa.Array:
        usual = pa.array(self._framing.timestamps, pa.timestamp("ms"))
        others = (min(entry.timestamp, leaf.LAST_TIMESTAMP) for entry in self._unusual.values())
        return self._cursor.with_fallback(usual, others).cast(SCHEMA.field("seen").type)

    @property
    def seen_date(self) -> pa.Array:
        days = self.seen.view(pa.timestamp("us")).cast(pa.date32()).dictionary_encode()
        return days.dictionary.cast(pa.string()).take(days.indices)

    @property
    def source_name(self) -> pa.Array:
        return pa.array([log.name for log in self._logs]).take(self._part_of_row)

    @property
    def source_url(self) -> pa.Array:
        return pa.array([log.url for log in self._logs]).take(self._part_of_row)

    @property
    def cert_link(self) -> pa.Array:
        parts = zip(self._logs, pairwise(self.edges), strict=True)
        return pa.concat_arrays([log.links(self.cert_index[a:b]) for log, (a, b) in parts])

    @cached_property
    def as_der(self) -> pa.BinaryArray:
        edges, logged = self._entries.edges, self._framing.logged
        chosen = np.stack([logged.start, logged.stop], axis=1)
        has_precertificate = edges[:, 2] < edges[:, 3]
        for row, entry in self._unusual.items():
            has_precertificate[row] &= entry.update_type == PRECERT
            if entry.update_type == UNKNOWN:
                chosen[row] = edges[row, :2]
        return cut_out(
            self._entries.data, np.where(has_precertificate[:, None], edges[:, 2:], chosen)
        )

    @property
    def chain(self) -> pa.Array:
        distinct = {chain: number for number, chain in enumerate(dict.fromkeys(self._chains))}
        numbers = np.fromiter(map(distinct.__getitem__, self._chains), np.int64, len(self._chains))
        lists = [chain.objects for chain in distinct]
        hinted: dict[tuple[Chain, tuple[tuple[str, str], ...]], int] = {}
        rows, representatives = self._need_hints(list(distinct), numbers)
        for representative in np.unique(representatives).tolist():
            if hints := self._hints(representative):
                key = (self._chains[representative], tuple(hints.items()))
                if key not in hinted:
                    hinted[key] = len(lists)
                    lists.append(self._chains[representative].with_hints(hints))
                numbers[representative] = hinted[key]
        numbers[rows] = numbers[representatives]
        expanded = pa.array(lists, pa.list_(pa.string()))
        return pa.ListArray.from_arrays(expanded.offsets, expanded.values.dictionary_encode()).take(
            numbers
        )

    @cached_property
    def _unusual(self) -> dict[int, Entry]:
        return {row: _entry(self._entries, row) for row in self.certificates.unusual}

    def _need_hints(self, chains: Sequence[Chain], numbers: Ints) -> tuple[Ints, Ints]:
        """The rows that may need hints, and for each, the first row that has the same ones."""
        cursor, framing = self._cursor, self._framing
        is_tiled = np.array([log.tiled for log in self._logs])[self._part_of_row]
        usual = ~cursor.needs_fallback & leaf_batch.usual_extensions(
            cursor, framing, self.cert_index, is_tiled
        )
        (rows,) = np.nonzero(usual & framing.is_precertificate)
        precertificates = DerCursor(self._entries.data, *self._entries.edges[rows, 2:].T)
        comparison = leaf_batch.compare(cursor, self.certificates.tbs, rows, precertificates)
        usual[rows] = comparison.fits
        # Hints follow from the chain, the issuer's key hash in the leaf, and what was swapped.
        at = cursor.rows.start[rows]
        key_hashes = cursor.splice(rows, np.stack([at + 12, at + 44], axis=1))
        found = pc.binary_join_element_wise(key_hashes, comparison.swap, b"")
        expected = pa.array([chain.issuer_key_hash or b"" for chain in chains]).take(numbers[rows])
        hinted = comparison.fits & np.asarray(pc.not_equal(found, expected))
        kind = np.asarray(found.dictionary_encode().indices, np.int64) * len(chains) + numbers[rows]
        alike = rows[hinted]
        _, firsts, places = np.unique(kind[hinted], return_index=True, return_inverse=True)
        (others,) = np.nonzero(~usual)
        return np.r_[others, alike], np.r_[others, alike[firsts][places]]

    def _hints(self, row: int) -> Hints:
        index, key_hash = int(self.cert_index[row]), self._chains[row].issuer_key_hash
        log = self._logs[self._part_of_row[row]]
        hints = leaf.hints_for(_entry(self._entries, row), index, key_hash, tiled=log.tiled)
        if "tbs" in hints and not self._quiet:
            logger.warning(
                "%s: the precertificate of entry %d is not the one that the tree covers; the row "
                "has the tree's fields, and keeps both",
                log.url,
                index,
            )
        return hints


def _entry(entries: EntryBuffer, row: int) -> Entry:
    return read_entry(entries.leaf(row), entries.precertificate(row))


def _digests(values: pa.BinaryArray, algorithms: Sequence[str]) -> dict[str, pa.Array]:
    """All in one pass, so that each value is fetched from memory once."""
    offsets, data = contents(values)
    view, hashes = data.data, [getattr(hashlib, name) for name in algorithms]
    each = (view[start:stop] for start, stop in pairwise(offsets.tolist()))
    joined = b"".join([new(value).digest() for value in each for new in hashes])
    ends = list(accumulate(new().digest_size for new in hashes))
    parts = np.hsplit(np.frombuffer(joined, np.uint8).reshape(len(values), -1), ends[:-1])
    return dict(zip(algorithms, map(_colon_hex, parts), strict=True))


def _colon_hex(digests: NDArray[np.uint8]) -> pa.Array:
    """`AB:CD:...` for each digest, by looking up two characters for each byte."""
    rows = len(digests)
    pairs = HEX.take(digests).view(np.uint8)
    text = np.full((rows, pairs.shape[1] // 2 * 3 - 1), ord(":"), np.uint8)
    text[:, 0::3], text[:, 1::3] = pairs[:, 0::2], pairs[:, 1::2]
    offsets = np.arange(rows + 1, dtype=np.int32) * text.shape[1]
    return pa.StringArray.from_buffers(rows, pa.py_buffer(offsets), pa.py_buffer(text))
