"""Reading patterns as users write them. A `Pattern` is also the filter of `--match`."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import reduce
from ipaddress import ip_network
from pathlib import Path

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from ctingest import UsageError, read_text, values
from ctingest_certificates.patterns.name_patterns import NamePatterns
from ctingest_certificates.patterns.names import to_unicode, without_port
from ctingest_certificates.patterns.terms import HEX_DIGITS, Addresses, HexValues, Network, Term

MAX_LENGTH, MAX_PATTERNS, MAX_GLOBS = 512, 100_000, 1000

_COMMA = re.compile(r"(?<!\\),")
_COMMENT = re.compile(r"(^|\s)#.*")
_URL = re.compile(r"[a-z][a-z0-9+.-]*://(?:[^/?#@]*@)?([^/?#]*).*|([\w.-]+\.[\w:-]+)/.*", re.I)
_RANGE = re.compile(r"([0-9.]+|[0-9a-f]*:[0-9a-f:.]*)/[0-9.]+", re.I)
_SHORTEST_SERIAL_NUMBER = 16


class Pattern:
    """Some patterns, of which any may match."""

    def __init__(self, text: str | Iterable[str]) -> None:
        """Text is read as the command line's. Anything else has the results of `key_of`."""
        keys = sorted(set(read_patterns(text) if isinstance(text, str) else text))
        if sum("*" in key for key in keys) > MAX_GLOBS:
            cause = f"there are over {MAX_GLOBS:,} patterns with a *"
            raise UsageError(cause, remedy="write .example.com for a domain, or use fewer")
        # Not by commas, because a ledger may have that key from a pattern that had a comma in it.
        self.keys, self.key = keys, "\n".join(keys)
        networks: list[Network] = []
        hexes: dict[str, list[str]] = defaultdict(list)
        self.required = {NamePatterns.column}
        """The columns without which a pattern would most likely not find what was meant."""
        for key in keys:
            if network := network_of(key):
                networks.append(network)
                self.required.add(Addresses.column)
            elif len(digits := hex_digits(key)) >= _SHORTEST_SERIAL_NUMBER:
                columns = [name for name, size in HEX_DIGITS.items() if size in (len(digits), None)]
                self.required.add(columns[0])
                for column in columns:
                    hexes[column].append(digits)
        # A common name can be an address or hex too.
        self.names = NamePatterns(keys)
        self.terms: list[Term] = [self.names, *(HexValues(*each) for each in hexes.items())]
        if networks:
            self.terms.append(Addresses(networks))
        self.input_columns = [term.column for term in self.terms]
        self.column = self.input_columns[0]

    def __call__(self, rows: pa.Table) -> NDArray[np.bool_]:
        return match_any(self.terms, rows)


def match_any(terms: Sequence[Term], rows: pa.Table) -> NDArray[np.bool_]:
    return reduce(np.logical_or, (term(rows[term.column].combine_chunks()) for term in terms))


def read_patterns(text: str) -> list[str]:
    """Commas separate patterns, and `\\,` is a comma within one. `@FILE` and `-` name lists."""
    keys = []
    for part in _parts(text) or [""]:
        is_list = part == "-" or part.startswith("@")
        for key in (
            _read_list(None if part == "-" else Path(part[1:])) if is_list else [key_of(part)]
        ):
            keys.append(key)
            if len(keys) > MAX_PATTERNS:
                cause = f"there are over {MAX_PATTERNS:,} patterns"
                raise UsageError(cause, remedy="split them between several commands")
    return keys


def lines_of(text: str) -> Iterator[tuple[int, str]]:
    """The number and the text of each line that has more than a comment."""
    lines = (_COMMENT.sub("", line).strip() for line in text.split("\n"))
    return ((number, line) for number, line in enumerate(lines, 1) if line)


def key_of(text: str) -> str:
    """The one spelling of a pattern."""
    name = text.strip()
    if _RANGE.fullmatch(name):
        if not network_of(name):
            remedy = "write one such as 192.0.2.0/24 or 2001:db8::/32"
            raise UsageError(f"{text[:80]!r} is not a range of addresses", remedy=remedy)
    elif url := _URL.fullmatch(name):
        name = url[1] or url[2] or ""
    if bracketed := re.fullmatch(r"\[([0-9A-Fa-f:.]+)\](:[0-9]+)?", name):
        name = bracketed[1]
    name = re.sub(r"^%(25)?\.", ".", without_port(name) if "." in name else name)
    name = re.sub("^%(?=.)|(?<=.)%$", "*", name)
    if len(name) > MAX_LENGTH:
        cause = f"{text[:80]!r}... is not a pattern, which has at most {MAX_LENGTH} characters"
        raise UsageError(cause, remedy="put each on its own line, or commas between them")
    if not name.isprintable() or not name.strip(". "):
        remedy = "write example.com, .example.com or *example*"
        raise UsageError(f"{text[:80]!r} is not a pattern", remedy=remedy)
    return to_unicode(name)


def network_of(text: str) -> Network | None:
    if ":" in text or text[-1:].isdigit():  # which spares most names a slow failure
        with suppress(ValueError):
            return ip_network(text, strict=False)
    return None


def hex_digits(text: str) -> str:
    with suppress(ValueError):
        return values.hexadecimal(text)
    return ""


def _parts(text: str) -> list[str]:
    parts = (part.replace("\\,", ",").strip() for part in _COMMA.split(text))
    return list(filter(None, parts))


def _read_list(path: Path | None) -> Iterator[str]:
    name, is_empty = path or "standard input", True
    for number, line in lines_of(read_text(path, "pattern list")):
        for part in _parts(line):
            try:
                key, is_empty = key_of(part), False
            except UsageError as error:
                cause = f"line {number} of {name}: {error.cause}"
                raise UsageError(cause, remedy=error.remedy) from None
            yield key
    if is_empty:
        raise UsageError(f"{name} has no pattern", remedy="write one on each line")
