"""What the other built-in plugins use of this one. It is not part of the public API."""

from ctingest_search.conditions import require
from ctingest_search.formats import distinguished_name, pem_lines, short_name
from ctingest_search.query.name_patterns import NameFilter, NamePatterns
from ctingest_search.query.names import Positions, containing, readings_of, to_ascii, to_unicode
from ctingest_search.query.pattern import key_of, lines_of, match_any, network_of
from ctingest_search.query.query import Query
from ctingest_search.query.terms import Addresses, HexValues, Term
from ctingest_search.searcher import Request, Searcher

__all__ = [
    "Addresses",
    "HexValues",
    "NameFilter",
    "NamePatterns",
    "Positions",
    "Query",
    "Request",
    "Searcher",
    "Term",
    "containing",
    "distinguished_name",
    "key_of",
    "lines_of",
    "match_any",
    "network_of",
    "pem_lines",
    "readings_of",
    "require",
    "short_name",
    "to_ascii",
    "to_unicode",
]
