"""Some patterns, as conditions on the columns of rows. A `Pattern` is the filter of `--match`."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import reduce
from ipaddress import ip_network

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from ctingest import UsageError
from ctingest_certificates.patterns.address_names import AddressNames
from ctingest_certificates.patterns.exclusions import Excluding, Exclusions
from ctingest_certificates.patterns.keys import (
    EXCLUDE,
    LOOKALIKE,
    SERIAL,
    hex_digits,
    is_hash,
    name_in,
    network_of,
)
from ctingest_certificates.patterns.name_patterns import NameFilter, NamePatterns, is_glob
from ctingest_certificates.patterns.names import Positions
from ctingest_certificates.patterns.reader import read_patterns
from ctingest_certificates.patterns.terms import HEX_DIGITS, Addresses, HexValues, Term

MAX_GLOBS = MAX_LOOKALIKES = 1000

_ALL_ADDRESSES = [ip_network("0.0.0.0/0"), ip_network("::/0")]
_MAYBE_SERIAL_NUMBER = re.compile(r"(?=.*\d)[0-9a-f]{4,15}")


class Pattern:
    """Some patterns, of which any may match."""

    def __init__(self, text: str | Iterable[str]) -> None:
        """Text is read as the command line's. Anything else has keys."""
        keys = sorted(set(read_patterns(text) if isinstance(text, str) else text))
        check_limits(keys)
        # Not by commas, because a ledger may have that key from a pattern that had a comma in it.
        self.key, self.exclusions = "\n".join(keys), Exclusions(keys)
        self.keys = keys = [name_in(key) for key in keys if not key.startswith(EXCLUDE)]
        if self.exclusions and not keys:
            cause = "the patterns only exclude names"
            raise UsageError(cause, remedy="add what to find, or '*' for everything else")
        self.exclusions.check_against(keys)
        self.required = {NamePatterns.column}
        """The columns without which a pattern would most likely not find what was meant."""
        # A common name can be an address or hex too.
        self.names = NamePatterns(key for key in keys if not key.startswith((LOOKALIKE, SERIAL)))
        self.terms: list[Term] = [self.names, *self._hex_terms()]
        if domains := [key[1:] for key in keys if key.startswith(LOOKALIKE)]:
            # Its tables of characters are slow to import.
            from ctingest_certificates.patterns.lookalikes.brands import Lookalikes

            self.terms.append(Lookalikes(domains))
        if networks := list(filter(None, map(network_of, keys))):
            self.required.add(Addresses.column)
            self.terms += [
                Addresses(self.exclusions.outside(networks)),
                *AddressNames.needed_for(networks),
            ]
        if self.exclusions and "*" in keys:
            self.required.add(Addresses.column)
            self.terms.append(Addresses(self.exclusions.outside(_ALL_ADDRESSES)))
        if self.exclusions:
            self.terms = [
                Excluding(term, self.exclusions) if isinstance(term, NameFilter) else term
                for term in self.terms
            ]
        self.input_columns = list(dict.fromkeys(term.column for term in self.terms))
        self.column = self.input_columns[0]

    def __call__(self, rows: pa.Table) -> NDArray[np.bool_]:
        return match_any(self.terms, rows)

    def hits(self, names: pa.Array) -> Positions:
        """The positions of the names that match."""
        filters = (term for term in self.terms if isinstance(term, NameFilter))
        return reduce(np.union1d, (each.hits(names) for each in filters))

    def address_hits(self, addresses: pa.Array) -> Positions:
        """The positions of the addresses that are in one of its ranges."""
        ranges = (term for term in self.terms if isinstance(term, Addresses))
        return reduce(np.union1d, (each.hits(addresses) for each in ranges), np.arange(0))

    def _hex_terms(self) -> list[Term]:
        by_column: dict[str, list[str]] = defaultdict(list)
        for key in self.keys:
            digits = hex_digits(key.removeprefix(SERIAL))
            if key.startswith(SERIAL) or _MAYBE_SERIAL_NUMBER.fullmatch(key):
                columns = ["serial_number"]
            elif is_hash(key):
                columns = [name for name, size in HEX_DIGITS.items() if size in (len(digits), None)]
            else:
                continue
            if is_hash(key):
                self.required.add(columns[0])
            for column in columns:
                by_column[column].append(digits)
        return [HexValues(*each) for each in by_column.items()]


def check_limits(keys: Iterable[str]) -> None:
    """Any number of `*.example.com` is cheap. Other globs, and lookalikes, are matched in turn."""
    globs = lookalikes = 0
    for key in (each.removeprefix(EXCLUDE) for each in keys):
        globs, lookalikes = globs + is_glob(key), lookalikes + key.startswith(LOOKALIKE)
    if globs > MAX_GLOBS:
        cause = f"there are over {MAX_GLOBS:,} patterns with a * other than a leading `*.`"
        raise UsageError(cause, remedy="write .example.com for a domain, or use fewer")
    if lookalikes > MAX_LOOKALIKES:
        raise UsageError(f"there are over {MAX_LOOKALIKES:,} lookalikes", remedy="use fewer")


def match_any(terms: Sequence[Term], rows: pa.Table) -> NDArray[np.bool_]:
    return reduce(np.logical_or, (term(rows[term.column].combine_chunks()) for term in terms))
