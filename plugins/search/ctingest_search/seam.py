"""What the other built-in plugins use of this one. It is not part of the public API."""

from ctingest_search.conditions import require, usable_terms
from ctingest_search.formats import (
    Row,
    as_csv,
    as_json,
    distinguished_name,
    name_parts,
    pem_lines,
    records,
    short_name,
)
from ctingest_search.query.name_patterns import NameFilter, NamePatterns
from ctingest_search.query.names import (
    Positions,
    Readings,
    containing,
    readings_of,
    to_ascii,
    to_unicode,
)
from ctingest_search.query.pattern import Pattern, key_of, lines_of, match_any, network_of
from ctingest_search.query.query import Issuer, Query
from ctingest_search.query.terms import Addresses, HexValues, Term
from ctingest_search.results import NamesResult, SearchedRange, SearchResult, StreamedResult
from ctingest_search.searcher import Request, Searcher
from ctingest_search.versions import HistoryExpired

__all__ = [
    "Addresses",
    "HexValues",
    "HistoryExpired",
    "Issuer",
    "NameFilter",
    "NamePatterns",
    "NamesResult",
    "Pattern",
    "Positions",
    "Query",
    "Readings",
    "Request",
    "Row",
    "SearchResult",
    "SearchedRange",
    "Searcher",
    "StreamedResult",
    "Term",
    "as_csv",
    "as_json",
    "containing",
    "distinguished_name",
    "key_of",
    "lines_of",
    "match_any",
    "name_parts",
    "network_of",
    "pem_lines",
    "readings_of",
    "records",
    "require",
    "short_name",
    "to_ascii",
    "to_unicode",
    "usable_terms",
]
