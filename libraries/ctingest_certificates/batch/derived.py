"""The built-in derived columns, computed from stored rows. When fetching, the decoder has them."""

import json
import weakref
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache, partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ctingest import DerivedColumn
from ctingest_certificates.batch.der_cursor import DerCursor, Ints, Mask
from ctingest_certificates.batch.fields import Certificates
from ctingest_certificates.batch.precertificates import logged_tbs_of, swapped_elements
from ctingest_certificates.columns import DERIVED
from ctingest_certificates.x509.certificate import Certificate, read_certificate, read_tbs
from ctingest_certificates.x509.logged_tbs import UNREADABLE, Hints, logged_tbs

_MOSTLY_DISTINCT = 0.8

# All the columns are given the same batch, so it is parsed once. The key is its `id`.
_parsed: dict[int, tuple[Certificates, Ints]] = {}


def _compute(name: str, rows: pa.Table) -> pa.Array:
    if id(rows) not in _parsed:
        _parsed[id(rows)] = _parse(rows)
        weakref.finalize(rows, _parsed.pop, id(rows))
    certificates, places = _parsed[id(rows)]
    return certificates.read([name])[name].take(places)


COLUMNS = [
    DerivedColumn(name, kind, ("as_der",), partial(_compute, name), uses=("chain",))
    for name, kind in DERIVED.items()
]


def _parse(rows: pa.Table) -> tuple[Certificates, Ints]:
    """The rows' certificates, and the place of each row's among them.

    A precertificate is read as the log has it, if `chain` says that the log changed it.
    """
    logged = rows["as_der"].combine_chunks().fill_null(b"")
    is_tbs_only = np.zeros(len(rows), bool)
    if "chain" in rows.column_names and (changed := dict(_logged_tbs(rows["chain"], logged))):
        is_tbs_only[list(changed)] = True
        logged = pc.replace_with_mask(logged, pa.array(is_tbs_only), pa.array(changed.values()))
    firsts, places = _find_copies(logged, is_tbs_only)
    if len(firsts) < len(logged):
        logged, is_tbs_only = logged.take(firsts), is_tbs_only[firsts]

    def parse_one(row: int) -> Certificate:
        return (read_tbs if is_tbs_only[row] else read_certificate)(logged[row].as_py())

    cursor = DerCursor.of(logged)
    return Certificates(cursor, cursor.rows, is_tbs_only, parse_one), places


def _find_copies(logged: pa.BinaryArray, is_tbs_only: Mask) -> tuple[Ints, Ints]:
    """The rows that are worth parsing, and for each row, the place of its like among them."""
    # The ends of the signatures show cheaply whether comparing whole certificates will pay.
    if len(pc.binary_slice(logged, -8).unique()) >= _MOSTLY_DISTINCT * len(logged):
        return np.arange(len(logged)), np.arange(len(logged))
    codes = np.asarray(logged.dictionary_encode().indices) * 2 + is_tbs_only
    _, firsts, places = np.unique(codes, return_index=True, return_inverse=True)
    return firsts, places


def _logged_tbs(chains: pa.ChunkedArray, as_der: pa.BinaryArray) -> Iterator[tuple[int, bytes]]:
    """The rows whose precertificate the log changed, and what it made of each."""
    objects = pc.list_flatten(chains)
    # Hints are the last key of an object, and are an object themselves.
    has_hints = pc.ends_with(objects, '"}}')
    rows = pc.list_parent_indices(chains).filter(has_hints).to_pylist()
    changes = map(_change_in, objects.filter(has_hints).to_pylist())
    changed = {row: change for row, change in zip(rows, changes, strict=True) if change}
    if not changed:
        return
    all_hints, issuers, key_ids = zip(*changed.values(), strict=True)
    precertificates = as_der.take(list(changed))
    usual, fits = logged_tbs_of(precertificates, pa.array(issuers), pa.array(key_ids))
    for row, hints, tbs, is_usual in zip(changed, all_hints, usual.to_pylist(), fits, strict=True):
        with suppress(*UNREADABLE):
            is_ready = is_usual and "tbs" not in hints
            yield row, tbs if is_ready else logged_tbs(as_der[row].as_py(), hints)


@lru_cache(maxsize=64)
def _change_in(text: str) -> tuple[Hints, bytes, bytes] | None:
    with suppress(*UNREADABLE):
        if (hints := json.loads(text)["leaf"]).keys() & {"issuer", "tbs"}:
            return hints, *swapped_elements(hints)
    return None
