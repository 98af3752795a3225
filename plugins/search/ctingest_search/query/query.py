"""A whole query: its conditions on columns, on the logs and on the time."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from ctingest import canonical_url
from ctingest.coverage import IndexSet, are_among, intersect
from ctingest_certificates.patterns.issuer_names import IssuerName
from ctingest_certificates.patterns.pattern import match_any
from ctingest_certificates.patterns.terms import Addresses, HexValues, Term, rows_with
from ctingest_shared.covers.time_range import TimeRange

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_YEAR_9000 = 7030 * 365 * 86_400 * 10**6

NEWEST_FIRST = {"seen": "descending", "source_url": "ascending", "cert_index": "descending"}
"""The order of results."""


class RowKey(NamedTuple):
    """A row's place among the results: newest first, then by log, then the highest index first."""

    seen: int | None
    """In microseconds. Rows with no time come last."""
    source_url: str
    cert_index: int

    def precedes(self, rows: pa.Table) -> NDArray[np.bool_]:
        """For each row, whether it comes after this place."""
        seen = rows["seen"] if "seen" in rows.column_names else pa.nulls(len(rows))
        times, logs = seen.cast(pa.int64()), rows["source_url"]
        is_lower = pc.and_(
            pc.equal(logs, self.source_url), pc.less(rows["cert_index"], self.cert_index)
        )
        wins_tie = pc.or_(pc.greater(logs, self.source_url), is_lower)
        if self.seen is None:
            return np.asarray(pc.and_(times.is_null(), wins_tie))
        follows = pc.or_(pc.less(times, self.seen), pc.and_(pc.equal(times, self.seen), wins_tie))
        return np.asarray(follows.fill_null(True))


@dataclass(frozen=True)
class Query:
    clauses: Sequence[Sequence[Term]]
    """A row has to match some term of each. The first leads a scan, so it should be selective."""
    logs: Collection[str] = ()
    """If there are none, all are searched."""
    times: TimeRange = field(default_factory=TimeRange)
    keys: Mapping[str, IndexSet] | None = None
    """If set, only these rows are searched."""
    after: RowKey | None = None
    """If set, only the rows that follow it match. Read `seen` too, if the table has it."""

    @property
    def times_left(self) -> TimeRange:
        """The part of `times` that the rows after `after` can have."""
        seen = self.after.seen if self.after else None
        # Another program's value need not fit a datetime.
        if seen is None or not 0 <= seen < _YEAR_9000:
            return self.times
        until = _EPOCH + timedelta(microseconds=seen + 1)
        return replace(self.times, until=min(until, self.times.until or until))

    @property
    def columns(self) -> list[str]:
        """Those that `filter` reads."""
        names = [term.column for clause in self.clauses for term in clause]
        return ["source_url", "cert_index", *names, *(["seen"] if self.times else [])]

    @property
    def is_by_address_or_hash(self) -> bool:
        terms = (term for clause in self.clauses for term in clause)
        return any(isinstance(term, Addresses | HexValues) for term in terms)

    def within(self, keys: Mapping[str, IndexSet]) -> dict[str, IndexSet]:
        keys = keys if self.keys is None else intersect(keys, self.keys)
        return {log: each for log, each in keys.items() if not self.logs or log in self.logs}

    def filter(self, rows: pa.Table) -> pa.Table:
        """The rows that match, with canonical URLs. A row without a key is no entry."""
        if rows["source_url"].null_count or rows["cert_index"].null_count:
            rows = rows.filter(
                pc.and_(rows["source_url"].is_valid(), rows["cert_index"].is_valid())
            )
        rows = _with_canonical_urls(rows)
        if self.logs:
            rows = rows.filter(pc.is_in(rows["source_url"], pa.array(self.logs, pa.string())))
        rows = self.times.filter(rows)
        if self.keys is not None:
            rows = _kept(rows, are_among(rows, self.keys))
        if self.after:
            rows = _kept(rows, self.after.precedes(rows))
        for clause in self.clauses:
            rows = _kept(rows, match_any(clause, rows)) if len(rows) else rows
        return rows


def _with_canonical_urls(rows: pa.Table) -> pa.Table:
    urls = rows["source_url"].combine_chunks().dictionary_encode()
    spelled = urls.dictionary.to_pylist()
    canonical = [url and canonical_url(url) for url in spelled]
    if canonical == spelled and rows["source_url"].type == pa.string():
        return rows
    column = pa.array(canonical, pa.string()).take(urls.indices)
    return rows.set_column(rows.schema.get_field_index("source_url"), "source_url", column)


def _kept(rows: pa.Table, is_kept: NDArray[np.bool_]) -> pa.Table:
    """The rows that the index finds mostly all match, and then need not be copied."""
    return rows if is_kept.all() else rows.filter(is_kept)


class Issuer(IssuerName):
    """A `Term`."""

    column = "issuer_aggregated"

    def __call__(self, issuers: pa.Array) -> NDArray[np.bool_]:
        distinct = issuers.dictionary_encode()
        found = pa.array(map(self.matches, distinct.dictionary.to_pylist()), pa.bool_())
        return np.asarray(found.take(distinct.indices).fill_null(False))


@dataclass
class ExactNames:
    """A `Term`: certificates that have one of these very names, which are in lower case."""

    names: Sequence[str]
    column = "all_domains"

    def __call__(self, lists: pa.Array) -> NDArray[np.bool_]:
        is_equal = pc.is_in(pc.utf8_lower(lists.flatten()), pa.array(self.names))
        return rows_with(lists, np.flatnonzero(is_equal))


@dataclass
class ValidAt:
    """A `Term`: certificates that are not known to have expired at a Unix time."""

    time: int
    column = "not_after"

    def __call__(self, expiries: pa.Array) -> NDArray[np.bool_]:
        is_valid = pc.or_(pc.greater_equal(expiries, self.time), pc.equal(expiries, 0))
        return np.asarray(is_valid.fill_null(False))
