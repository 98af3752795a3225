"""From pages of entries to a batch of rows.

The batch parsers read all entries at once, and mark those that are unusual in any way. The tolerant
parsers in `x509` then read the marked ones, one at a time.
"""

import hashlib
import logging
from collections.abc import Mapping, Sequence
from itertools import accumulate, pairwise
from itertools import chain as concatenate

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from ctingest import Batch
from ctingest_ct_source import leaf
from ctingest_ct_source.decode import leaf_batch
from ctingest_ct_source.decode.der_cursor import PADDING, DerCursor, Ints, contents, cut_out
from ctingest_ct_source.decode.fields import HEX, locate_certificates, read_fields
from ctingest_ct_source.model.entries import PRECERT, UNKNOWN, X509, Entry, Hints, read_entry
from ctingest_ct_source.model.entry_buffer import EntryBuffer
from ctingest_ct_source.model.log import Log
from ctingest_ct_source.protocols.page import Page
from ctingest_ct_source.schema import SCHEMA
from ctingest_ct_source.x509.certificate import UNPARSED, read_certificate, read_tbs
from ctingest_ct_source.x509.chains import Chain

logger = logging.getLogger("ctingest.ct")

# Repeated in each row, the chain would be twice the size of all the other columns together.
_CHAIN = pa.list_(pa.dictionary(pa.int32(), pa.string()))
_BATCH_SCHEMA = SCHEMA.set(SCHEMA.get_field_index("chain"), pa.field("chain", _CHAIN, False))

LogPages = tuple[Log, Sequence[Page]]


def decode(log: Log, pages: Sequence[Page], *, quiet: bool = False) -> Batch:
    return decode_together([(log, pages)], quiet=quiet)[0]


def decode_together(parts: Sequence[LogPages], *, quiet: bool = False) -> list[Batch]:
    """A batch for each part, with the fixed cost of one. The parts may be of different logs."""
    batch = _Batch(parts, quiet)
    fields = batch.fields()
    as_der = batch.as_der()
    sha1, sha256 = map(_colon_hex, _digests(as_der))
    days = fields["seen"].cast(pa.date32()).dictionary_encode()
    ranges = list(pairwise(batch.edges))
    links = [log.links(batch.indexes[a:b]) for (log, _), (a, b) in zip(parts, ranges, strict=True)]
    columns = {
        **fields,
        "cert_index": batch.indexes,
        "seen": fields["seen"].cast(SCHEMA.field("seen").type),
        "seen_date": days.dictionary.cast(pa.string()).take(days.indices),
        "source_name": pa.array([log.name for log, _ in parts]).take(batch.part_of_row),
        "source_url": pa.array([log.url for log, _ in parts]).take(batch.part_of_row),
        "cert_link": pa.concat_arrays(links),
        "fingerprint": sha1,
        "sha256": sha256,
        "sha1": sha1,
        "as_der": as_der,
        "chain": batch.chains(),
    }
    rows = pa.record_batch(columns, _BATCH_SCHEMA)
    is_unparsed = np.asarray(pc.equal(fields["signature_algorithm"], UNPARSED))
    batches = []
    for (_, pages), (start, stop) in zip(parts, ranges, strict=True):
        # Copied, since a slice would keep the rows of every part in memory.
        own = pa.concat_batches([rows[start:stop]]) if len(parts) > 1 else rows
        unparsed = int(np.count_nonzero(is_unparsed[start:stop]))
        incomplete = sum(not chain.is_complete for page in pages for chain in page.chains)
        batches.append(Batch(pa.Table.from_batches([own]), unparsed, incomplete=incomplete))
    return batches


def fallback_fields(entry: Entry) -> dict[str, object]:
    """The fields of one entry, from the tolerant parsers."""
    # A precertificate's fields come from the part that the tree covers.
    found = (read_tbs if entry.update_type == PRECERT else read_certificate)(entry.logged)
    return {
        "update_type": entry.update_type,
        "seen": min(entry.timestamp, leaf.LAST_TIMESTAMP),
        "serial_number": found.serial_number,
        "not_before": found.not_before,
        "not_after": found.not_after,
        "is_ca": found.is_ca,
        "signature_algorithm": found.signature_algorithm,
        "subject_aggregated": found.subject.aggregated,
        "issuer_aggregated": found.issuer.aggregated,
        "all_domains": found.all_domains,
    }


class _Batch:
    def __init__(self, parts: Sequence[LogPages], quiet: bool) -> None:
        pages = [page for _, each in parts for page in each]
        sizes = [sum(len(page.chains) for page in each) for _, each in parts]
        self.edges = [0, *accumulate(sizes)]
        self.part_of_row = np.repeat(np.arange(len(parts)), sizes)
        self.indexes: Ints = np.concatenate([np.arange(page.start, page.stop) for page in pages])
        self._logs, self._quiet = [log for log, _ in parts], quiet
        self._is_tiled = np.repeat([log.tiled for log in self._logs], sizes)
        self._entries = entries = EntryBuffer.join([page.entries for page in pages], PADDING)
        self._chains = list(concatenate.from_iterable(page.chains for page in pages))
        self._cursor = cursor = DerCursor(entries.data, entries.edges[:, 0], entries.edges[:, 1])
        self._framing = framing = leaf_batch.read_framing(cursor)
        self._tbs, algorithm = locate_certificates(
            cursor, framing.logged, framing.is_precertificate
        )
        self._fields = {
            "update_type": pc.if_else(framing.is_precertificate, PRECERT, X509),
            "seen": pa.array(framing.timestamps, pa.timestamp("ms")),
            **read_fields(cursor, self._tbs, algorithm),
        }
        self._fallback_entries = {
            row: self._entry(row) for row in np.flatnonzero(cursor.needs_fallback).tolist()
        }

    def fields(self) -> Mapping[str, pa.Array]:
        if not self._fallback_entries:
            return self._fields
        usual = pa.record_batch(self._fields)
        fallback = pa.RecordBatch.from_pylist(
            list(map(fallback_fields, self._fallback_entries.values())), usual.schema
        )
        place = np.arange(len(usual))
        place[self._cursor.needs_fallback] = len(usual) + np.arange(len(fallback))
        combined = pa.concat_batches([usual, fallback]).take(place)
        return dict(zip(combined.column_names, combined.columns, strict=True))

    def as_der(self) -> pa.BinaryArray:
        edges, logged = self._entries.edges, self._framing.logged
        chosen = np.stack([logged.start, logged.stop], axis=1)
        has_precertificate = edges[:, 2] < edges[:, 3]
        for row, entry in self._fallback_entries.items():
            has_precertificate[row] &= entry.update_type == PRECERT
            if entry.update_type == UNKNOWN:
                chosen[row] = edges[row, :2]
        return cut_out(
            self._entries.data, np.where(has_precertificate[:, None], edges[:, 2:], chosen)
        )

    def chains(self) -> pa.Array:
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

    def _need_hints(self, chains: Sequence[Chain], numbers: Ints) -> tuple[Ints, Ints]:
        """The rows that may need hints, and for each, the first row that has the same ones."""
        cursor, framing = self._cursor, self._framing
        usual = ~cursor.needs_fallback & leaf_batch.usual_extensions(
            cursor, framing, self.indexes, self._is_tiled
        )
        (rows,) = np.nonzero(usual & framing.is_precertificate)
        precertificates = DerCursor(self._entries.data, *self._entries.edges[rows, 2:].T)
        comparison = leaf_batch.compare(cursor, self._tbs, rows, precertificates)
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
        index, key_hash = int(self.indexes[row]), self._chains[row].issuer_key_hash
        log = self._logs[self.part_of_row[row]]
        hints = leaf.hints_for(self._entry(row), index, key_hash, tiled=log.tiled)
        if "tbs" in hints and not self._quiet:
            logger.warning(
                "%s: the precertificate of entry %d is not the one that the tree covers; the row "
                "has the tree's fields, and keeps both",
                log.url,
                index,
            )
        return hints

    def _entry(self, row: int) -> Entry:
        return read_entry(self._entries.leaf(row), self._entries.precertificate(row))


def _digests(values: pa.BinaryArray) -> tuple[NDArray[np.uint8], NDArray[np.uint8]]:
    """SHA-1 and SHA-256 in one pass, so that each value is fetched from memory once."""
    offsets, data = contents(values)
    view = data.data
    each = (view[start:stop] for start, stop in pairwise(offsets.tolist()))
    digests = b"".join([hashlib.sha1(v).digest() + hashlib.sha256(v).digest() for v in each])
    both = np.frombuffer(digests, np.uint8).reshape(len(values), -1)
    return both[:, :20], both[:, 20:]


def _colon_hex(digests: NDArray[np.uint8]) -> pa.Array:
    """`AB:CD:...` for each digest, by looking up two characters for each byte."""
    rows = len(digests)
    pairs = HEX.take(digests).view(np.uint8)
    text = np.full((rows, pairs.shape[1] // 2 * 3 - 1), ord(":"), np.uint8)
    text[:, 0::3], text[:, 1::3] = pairs[:, 0::2], pairs[:, 1::2]
    offsets = np.arange(rows + 1, dtype=np.int32) * text.shape[1]
    return pa.StringArray.from_buffers(rows, pa.py_buffer(offsets), pa.py_buffer(text))
