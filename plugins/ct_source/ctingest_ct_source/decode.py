"""From pages of entries to a batch of rows, a column at a time."""

import hashlib
import logging
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from ctingest import Batch
from ctingest_ct_source import leaf
from ctingest_ct_source.certificate import UNPARSED, read_certificate, read_tbs
from ctingest_ct_source.chains import Chain
from ctingest_ct_source.entries import PRECERT, X509, Entry
from ctingest_ct_source.logs import Log
from ctingest_ct_source.record import SCHEMA

logger = logging.getLogger("ctingest.ct")

_HEX = np.frombuffer(b"".join(b"%02X:" % byte for byte in range(256)), "S3")
# Spelt out for each row, the chain would be twice the size of all the other columns together.
_CHAIN = pa.list_(pa.dictionary(pa.int32(), pa.string()))
_BATCH_SCHEMA = SCHEMA.set(SCHEMA.get_field_index("chain"), pa.field("chain", _CHAIN, False))


@dataclass(frozen=True)
class Page:
    """Entries of one log, from `start` on, each with its chain."""

    start: int
    entries: Sequence[Entry]
    chains: Sequence[Chain]

    @property
    def stop(self) -> int:
        return self.start + len(self.entries)

    def part(self, start: int, stop: int) -> "Page":
        within = slice(start - self.start, stop - self.start)
        return Page(start, self.entries[within], self.chains[within])


def decode(log: Log, pages: Sequence[Page]) -> Batch:
    indexes = [index for page in pages for index in range(page.start, page.stop)]
    entries = [entry for page in pages for entry in page.entries]
    chains = [chain for page in pages for chain in page.chains]
    rows = len(entries)
    # A precertificate's fields come from the part that the tree covers.
    read = [(read_tbs if e.update_type == PRECERT else read_certificate)(e.logged) for e in entries]
    as_der = [_as_der(entry) for entry in entries]
    sha1 = _colon_hex([hashlib.sha1(data).digest() for data in as_der])
    times = np.array([min(entry.timestamp, leaf.LAST_TIMESTAMP) for entry in entries], np.int64)
    algorithms = [found.signature_algorithm for found in read]
    columns = {
        "cert_index": indexes,
        "update_type": [entry.update_type for entry in entries],
        "seen": pa.array(times * 1000, pa.timestamp("us", "UTC")),
        "seen_date": pa.array((times // 86_400_000).astype(np.int32), pa.date32()).cast(
            pa.string()
        ),
        "source_name": pa.repeat(log.name, rows),
        "source_url": pa.repeat(log.url, rows),
        "cert_link": log.links(indexes),
        "serial_number": [found.serial_number for found in read],
        "fingerprint": sha1,
        "sha256": _colon_hex([hashlib.sha256(data).digest() for data in as_der]),
        "sha1": sha1,
        "not_before": [found.not_before for found in read],
        "not_after": [found.not_after for found in read],
        "is_ca": [found.is_ca for found in read],
        "signature_algorithm": algorithms,
        "subject_aggregated": [found.subject.aggregated for found in read],
        "issuer_aggregated": [found.issuer.aggregated for found in read],
        "all_domains": [found.all_domains for found in read],
        "as_der": as_der,
        "chain": _chains(log, zip(indexes, entries, chains, strict=True)),
    }
    return Batch(pa.table(columns, _BATCH_SCHEMA), unparsed=algorithms.count(UNPARSED))


def _as_der(entry: Entry) -> bytes:
    if entry.update_type == PRECERT:
        return entry.precertificate or entry.logged
    return entry.logged if entry.update_type == X509 else entry.leaf


def _colon_hex(digests: list[bytes]) -> pa.Array:
    """`AB:CD:...` for each digest, by looking up three characters for each byte."""
    rows = len(digests)
    characters = _HEX[np.frombuffer(b"".join(digests), np.uint8)].view(np.uint8).reshape(rows, -1)
    text = np.ascontiguousarray(characters[:, :-1])
    offsets = np.arange(rows + 1, dtype=np.int32) * text.shape[1]
    return pa.StringArray.from_buffers(rows, pa.py_buffer(offsets), pa.py_buffer(text))


def _chains(log: Log, rows: Iterable[tuple[int, Entry, Chain]]) -> pa.Array:
    numbers: dict[str, int] = {}
    items: list[int] = []
    offsets = [0]
    for index, entry, chain in rows:
        hints = leaf.hints_for(entry, index, chain.issuer_key_hash, tiled=log.tiled)
        if "tbs" in hints:
            logger.warning(
                "%s: the precertificate of entry %d is not the one that the tree covers; the row "
                "has the tree's fields, and keeps both",
                log.url,
                index,
            )
        for text in chain.with_hints(hints) if hints else chain.objects:
            items.append(numbers.setdefault(text, len(numbers)))
        offsets.append(len(items))
    texts = pa.array(list(numbers), pa.string())
    values = pa.DictionaryArray.from_arrays(pa.array(items, pa.int32()), texts)
    return pa.ListArray.from_arrays(pa.array(offsets, pa.int32()), values)
