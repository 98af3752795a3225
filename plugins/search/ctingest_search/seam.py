"""What the other built-in plugins use of this one. It is not part of the public API."""

from ctingest_search.conditions import require
from ctingest_search.formats import pem_lines
from ctingest_search.query.name_patterns import NamePatterns
from ctingest_search.query.names import readings_of, to_unicode
from ctingest_search.query.query import Query
from ctingest_search.query.terms import HexValues, Term
from ctingest_search.searcher import Request, Searcher

__all__ = [
    "HexValues",
    "NamePatterns",
    "Query",
    "Request",
    "Searcher",
    "Term",
    "pem_lines",
    "readings_of",
    "require",
    "to_unicode",
]
