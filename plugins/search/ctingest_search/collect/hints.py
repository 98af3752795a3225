"""Pointing out that a name is exact, where its writer may have meant more."""

from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc

from ctingest_certificates.patterns.keys import is_bare_word, is_hash, network_of
from ctingest_certificates.patterns.name_patterns import NamePatterns
from ctingest_certificates.patterns.pattern import Pattern
from ctingest_search.query.query import Query
from ctingest_search.searcher import Searcher

# Each name costs a lookup, or a pass over the names that are scanned.
_MOST_NAMES = 3


@dataclass(frozen=True)
class Hint:
    cause: str
    pattern: str | None = None
    """What to search for instead."""

    def __str__(self) -> str:
        if self.pattern is None:
            return self.cause
        if self.pattern.startswith("."):
            return f"{self.cause}; to include them, search for {self.pattern}"
        return f"{self.cause}; for the names that contain it, search for '{self.pattern}'"


class HintFinder:
    """It watches the search's own scan for subdomains, so that it needs no second one."""

    def __init__(self, pattern: Pattern | None) -> None:
        keys = pattern.keys if pattern else []
        self._words = [key for key in keys if is_bare_word(key)][:_MOST_NAMES]
        names = _names_without_subdomains(pattern.names) if pattern else []
        self._has_many = len(names) > _MOST_NAMES
        self._names = [] if self._has_many else names
        self._with_subdomains: set[str] = set()

    def on_scanned(self, rows: pa.Table) -> None:
        if NamePatterns.column in rows.column_names:
            for name in set(self._names) - self._with_subdomains:
                scanned = pc.list_flatten(rows[NamePatterns.column])
                if pc.any(pc.ends_with(scanned, f".{name}")).as_py():
                    self._with_subdomains.add(name)

    async def find(self, searcher: Searcher, query: Query) -> list[Hint]:
        """Call it after the search."""
        hints = [Hint(f"{word} is taken as a whole name", f"*{word}*") for word in self._words]
        for name in self._names:
            below = Query([[NamePatterns([f"*.{name}"])]], query.logs)
            if name in self._with_subdomains or await searcher.index_has(below):
                hints.append(Hint(f"{name} has subdomains in the table", f".{name}"))
        if self._has_many:
            hints.append(Hint("Names are exact; a dot before one includes its subdomains"))
        return hints


def _names_without_subdomains(patterns: NamePatterns) -> list[str]:
    """The exact names whose subdomains no other pattern asks for. It stops once they are many."""
    found: list[str] = []
    for name in patterns.exact:
        labels = name.split(".")
        suffixes = {"." + ".".join(labels[at:]) for at in range(len(labels))}
        if not (suffixes & patterns.suffixes or is_hash(name) or network_of(name)):
            found.append(name)
        if len(found) > _MOST_NAMES:
            break
    return sorted(found)
