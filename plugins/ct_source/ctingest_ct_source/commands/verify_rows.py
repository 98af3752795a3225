"""Checking stored rows without the log: rebuilding each row's leaf, and comparing its columns."""

import hashlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from ctingest_ct_source.decode.batch import decode
from ctingest_ct_source.leaf import rebuild
from ctingest_ct_source.model.entries import PRECERT, UNKNOWN
from ctingest_ct_source.model.entry_buffer import EntryBuffer
from ctingest_ct_source.model.log import TILE_WIDTH, Log, tile_path
from ctingest_ct_source.proofs import merkle
from ctingest_ct_source.protocols.page import Page
from ctingest_ct_source.schema import SCHEMA
from ctingest_ct_source.x509.chains import UNFETCHED_ISSUER, Chain
from ctingest_ct_source.x509.issuers import colon_hex

COLUMNS = ["cert_index", "update_type", "seen", "cert_link", "sha256", "as_der", "chain"]

_NOT_FROM_THE_LEAF = {"source_name", "source_url", "chain"}
_NO_CHAIN = Chain((), None)


@dataclass(frozen=True, slots=True)
class StoredLeaf:
    index: int
    is_ours: bool
    leaf_hash: bytes | None
    """None if the row's columns contradict each other, or no leaf can be rebuilt."""
    link: str
    is_incomplete: bool
    """Whether its chain lacks an issuer that could not be fetched."""

    @property
    def was_moved(self) -> bool:
        """Whether the row's `cert_link` points to another index than its own."""
        places = (
            f"?start={self.index}&end={self.index}",
            tile_path("data", self.index // TILE_WIDTH),
        )
        return not self.link.endswith(places)


def stored_leaves(log: Log, rows: pa.Table, *, deep: bool) -> Iterator[StoredLeaf]:
    slim = rows.select(COLUMNS[:-1]).append_column("chain", pc.list_slice(rows["chain"], 0, 1))
    # As numbers, since a changed time need not fit a datetime.
    slim = slim.set_column(2, "seen", slim["seen"].cast(pa.int64()))
    records = slim.to_pylist()
    leaves = [_leaf(record) for record in records]
    if deep:
        agree = _agree_with_leaves(log, rows, records, leaves)
        leaves = [leaf if same else None for leaf, same in zip(leaves, agree, strict=True)]
    marked = pc.match_substring_regex(pc.binary_join(rows["chain"], ""), '"spki_sha256"|"leaf":')
    chains = rows["chain"].combine_chunks()
    unfetched = pc.match_substring_regex(chains.flatten(), UNFETCHED_ISSUER)
    incomplete = set(pc.list_parent_indices(chains).filter(unfetched).to_pylist())
    for row, (record, leaf, is_marked) in enumerate(
        zip(records, leaves, marked.to_pylist(), strict=True)
    ):
        yield StoredLeaf(
            index=record["cert_index"],
            is_ours=bool(is_marked) or row in incomplete or record["update_type"] == UNKNOWN,
            leaf_hash=None if leaf is None else merkle.leaf_hashes([leaf])[0],
            link=record["cert_link"] or "",
            is_incomplete=row in incomplete,
        )


def has_issuer_certificates(rows: pa.Table) -> bool:
    """Whether any of the rows was stored with `--chain-der`."""
    return bool(pc.any(pc.match_substring(pc.list_flatten(rows["chain"]), '"as_der":')).as_py())


def _leaf(record: dict[str, Any]) -> bytes | None:
    try:
        if colon_hex(hashlib.sha256(record["as_der"]).digest()) != record["sha256"]:
            return None
        return rebuild(record)
    except (ValueError, LookupError, TypeError, AttributeError, OverflowError, RecursionError):
        return None


def _agree_with_leaves(
    log: Log, rows: pa.Table, records: list[dict[str, Any]], leaves: list[bytes | None]
) -> list[bool]:
    """Whether decoding each rebuilt leaf gives the row's other columns."""
    pages = [_page(record, leaf) for record, leaf in zip(records, leaves, strict=True)]
    fresh = decode(log, pages, quiet=True).rows
    names = [name for name in SCHEMA.names if name not in {*_NOT_FROM_THE_LEAF, "as_der", "seen"}]
    # A log that speaks both protocols, or its archive, may have given either kind of link.
    other_links = replace(log, tiled=not log.tiled).links(fresh["cert_index"].to_numpy())
    pairs = zip(rows.select(names).to_pylist(), fresh.select(names).to_pylist(), strict=True)
    same_time = pc.equal(rows["seen"], fresh["seen"]).to_pylist()
    return [
        bool(on_time) and stored in (expected, expected | {"cert_link": link})
        for (stored, expected), link, on_time in zip(
            pairs, other_links.to_pylist(), same_time, strict=True
        )
    ]


def _page(record: Mapping[str, Any], leaf: bytes | None) -> Page:
    precertificate = record["as_der"] if leaf and record["update_type"] == PRECERT else b""
    return Page(record["cert_index"], EntryBuffer.of([leaf or b""], [precertificate]), [_NO_CHAIN])
