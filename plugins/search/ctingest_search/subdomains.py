"""Pointing to the subdomains of exact names, for a search that finds nothing."""

import logging

import pyarrow as pa
import pyarrow.compute as pc

from ctingest_certificates.patterns.name_patterns import NamePatterns
from ctingest_certificates.patterns.pattern import Pattern
from ctingest_search.query.query import Query
from ctingest_search.searcher import Searcher

logger = logging.getLogger("ctingest.search")

_MOST_NAMES = 3


class SubdomainHint:
    """It watches the search's own scan, so that it needs no second one."""

    def __init__(self, pattern: Pattern | None) -> None:
        exact = pattern.names.exact if pattern and len(pattern.terms) == 1 else set()
        self._names = sorted(exact) if len(exact) <= _MOST_NAMES else []
        self._with_subdomains: set[str] = set()

    def on_scanned(self, rows: pa.Table) -> None:
        if NamePatterns.column in rows.column_names:
            for name in set(self._names) - self._with_subdomains:
                if pc.any(
                    pc.ends_with(pc.list_flatten(rows[NamePatterns.column]), f".{name}")
                ).as_py():
                    self._with_subdomains.add(name)

    async def give(self, searcher: Searcher, query: Query) -> None:
        for name in self._names:
            below = Query([[NamePatterns([f"*.{name}"])]], query.logs)
            if name in self._with_subdomains or await searcher.index_has(below):
                logger.info(
                    "%s has subdomains in the table; to include them, search for .%s", name, name
                )
