"""Telling what the hashes in a query are, so that a scan need not compute every kind."""

from collections.abc import Sequence

import pyarrow as pa

from ctingest_certificates.patterns.terms import HexValues, Term, plain_hex
from ctingest_search.query.query import Query

_FINGERPRINT, _KEY, _TBS = "sha256", "spki_sha256", "tbs_sha256"


class UnknownHashes:
    """Those that may be TBS hashes. A fingerprint or a key's hash is no other kind of hash too."""

    def __init__(self, query: Query) -> None:
        terms = [term for clause in query.clauses for term in clause if isinstance(term, HexValues)]
        hashes = {value for term in terms if term.column == _TBS for value in term.values}
        self._not_seen = {_FINGERPRINT: hashes, _KEY: set(hashes)}

    def learn_from(self, rows: pa.Table) -> None:
        for column, hashes in self._not_seen.items():
            if hashes and column in rows.column_names:
                hashes.difference_update(plain_hex(column, rows[column].combine_chunks()))

    @property
    def are_fingerprints(self) -> bool:
        return not self._not_seen[_FINGERPRINT]

    @property
    def may_be_tbs(self) -> bool:
        return bool(self._not_seen[_FINGERPRINT] & self._not_seen[_KEY])


def fingerprints_first(terms: Sequence[Term]) -> tuple[list[Term], list[Term]]:
    """The terms to scan for at once, and those that are not needed if all hashes are fingerprints.

    A table stores its fingerprints, while the other hashes usually have to be computed.
    """
    columns = {term.column for term in terms}
    later = (_KEY, _TBS) if {_FINGERPRINT, _TBS} <= columns else ()
    return [t for t in terms if t.column not in later], [t for t in terms if t.column in later]
