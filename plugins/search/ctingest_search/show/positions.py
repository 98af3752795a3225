"""Finding the rows of a certificate and of its precertificate, for `show`."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import Self

from ctingest import Error
from ctingest.jobs import Job
from ctingest_certificates.formatting import Row, records, time_text
from ctingest_certificates.patterns.name_patterns import NamePatterns
from ctingest_certificates.patterns.names import readings_of, to_unicode
from ctingest_certificates.patterns.terms import HexValues, Term
from ctingest_search.query.query import Query
from ctingest_search.results import LogPosition, ShowResult
from ctingest_search.searcher import Request, Searcher

_POSITION = ("seen", "update_type", "sha256")
# A certificate and its precertificate have the same value in each of these.
_SHARED = ("serial_number", "issuer_aggregated", "not_before", "not_after", "all_domains")


class NotStored(Error):
    """The table does not have the certificate."""


@dataclass(frozen=True)
class Finder:
    job: Job
    searcher: Searcher

    @classmethod
    async def open(cls, job: Job) -> Self:
        await (searcher := Searcher(job)).load()
        if not searcher.stored:
            raise NotStored(f"{job.sink.url} has no rows", remedy="check --table")
        return cls(job, searcher)

    @property
    def missing(self) -> int:
        policy = self.job.main.policy
        return sum(policy.count_missing(log, keys) for log, keys in self.searcher.stored.items())

    @property
    def whole_columns(self) -> list[str]:
        return self._stored([*_POSITION, *_SHARED, "as_der", "chain"])

    async def find(
        self, clauses: Sequence[Sequence[Term]], logs: Collection[str] = (), *, whole: bool = False
    ) -> list[Row]:
        """Oldest first, each key once."""
        found: list[Row] = []
        columns = self.whole_columns if whole else self._stored([*_POSITION, *_SHARED])
        query = Query(clauses, logs)
        await self.searcher.search(
            Request(query, columns, lambda rows: found.extend(records(rows.to_batches())))
        )
        if whole:
            self.searcher.advise(query)
        return _in_order(found)

    async def with_positions(self, result: ShowResult, known: Sequence[Row]) -> ShowResult:
        """`known` are rows of the certificate, as the table has them."""
        clauses, row = self._indexable_clauses(known[0]), known[0]
        if result.tbs_sha256 and self.job.recipe_for("tbs_sha256"):
            matched_by = ["tbs_sha256"]
            found = await self.find([*clauses, [HexValues("tbs_sha256", [result.tbs_sha256])]])
        else:
            matched_by = self._stored(_SHARED) if clauses else []
            candidates = await self.find(clauses) if clauses else []
            found = [each for each in candidates if all(each[n] == row[n] for n in matched_by)]
        positions = [
            LogPosition(
                each["source_url"],
                each["cert_index"],
                each.get("update_type"),
                time_text(each.get("seen"), "microseconds"),
                each.get("sha256"),
            )
            for each in _in_order([*known, *found])
        ]
        return replace(result, entries=positions, matched_by=matched_by, complete=not self.missing)

    def _indexable_clauses(self, row: Row) -> list[list[Term]]:
        """A condition that all the rows meet, which is cheaper than computing their hashes."""
        if serial_number := row.get("serial_number"):
            return [[HexValues("serial_number", [serial_number])]]
        for name in filter(None, row.get("all_domains") or ()):
            if reading := readings_of(name)[0].lstrip("."):
                return [[NamePatterns([to_unicode(reading)])]]
        return []

    def _stored(self, names: Sequence[str]) -> list[str]:
        return [name for name in names if name in self.job.sink.columns.names]


def _in_order(rows: Sequence[Row]) -> list[Row]:
    by_key = {(row["source_url"], row["cert_index"]): row for row in rows}
    return [
        by_key[key] for key in sorted(by_key, key=lambda key: (by_key[key].get("seen") or 0, key))
    ]
