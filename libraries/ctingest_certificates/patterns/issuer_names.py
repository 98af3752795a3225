"""Matching an issuer, as ctingest or another tool prints it, against `issuer_aggregated`."""

import re
import unicodedata
from collections import defaultdict
from dataclasses import dataclass

from ctingest import UsageError
from ctingest_certificates.formatting import short_name

# The attributes that the column has, under each name that tools give them.
_STORED = {
    "c": "c",
    "countryname": "c",
    "l": "l",
    "localityname": "l",
    "st": "st",
    "s": "st",
    "stateorprovincename": "st",
    "cn": "cn",
    "commonname": "cn",
    "o": "o",
    "organizationname": "o",
    "ou": "ou",
    "organizationalunitname": "ou",
}
_NOT_STORED = {"dc", "serialnumber", "organizationidentifier", "street", "postalcode"}

_LABEL = re.compile(r"^(?:issuer|subject)\s*[:=]\s*", re.I)
_KEY = r"[A-Za-z][\w.]*|\d+(?:\.\d+)+"
# A separator ends a value only before another key, since not every tool quotes `Example, Inc.`.
_ATTRIBUTE = re.compile(
    rf'\s*/?(?P<key>{_KEY})\s*=\s*(?:"(?P<quoted>(?:\\.|""|[^"\\])*)"|(?P<plain>(?:\\.|[^\\])*?))'
    rf"(?:[,;/+\n](?=\s*(?:{_KEY})\s*=)| (?=\+)\+|,?\Z)",
    re.S,
)
_ESCAPES = re.compile(r"((?:\\x?[0-9A-Fa-f]{2})+)|\\U([0-9A-F]{4})|\\(.)")
# An alert's text leaves out the middle of a long name, and may cut an escape in two.
_SHORTENED = re.compile(r"(.{40,}?)(?:\\x?\w?)? \.\.\. (?:x?[0-9a-f]{1,2})?(.{40,})")
_QUOTES = str.maketrans("‘’ʼ´“”", "''''\"\"")  # noqa: RUF001
_MAX_LENGTH = 2048


@dataclass
class IssuerName:
    """Matches, in any case, the issuers that contain some text or that it names.

    In `Organisation (Common name)` and in a distinguished name, each value has to be whole, so
    that `Let's Encrypt (R1)` does not stand for R10 too.
    """

    text: str
    is_strict: bool = False
    """Whether an attribute's value has to be whole. If not, `O=Example` finds Example Trust."""

    def __post_init__(self) -> None:
        if len(text := self.text) > _MAX_LENGTH:
            cause = f"the issuer {text[:40]!r}... has over {_MAX_LENGTH:,} characters"
            raise UsageError(cause, remedy="give one issuer's name, or a part of it")
        # An alert's text puts a name between backticks, and brackets around its dots.
        bare = _LABEL.sub("", text.strip().translate(_QUOTES)).replace("[.]", ".")
        bare = re.sub(r'^([`"])(.+)\1$', r"\2", bare).strip() or text
        self._attributes = _attributes_in(bare)
        self._texts = {_folded(each) for each in (text, bare, _unescaped(bare))}
        cut = _SHORTENED.fullmatch(bare)
        self._ends = [_folded(_unescaped(each)) for each in cut.groups()] if cut else None

    def matches(self, aggregated: str) -> bool:
        issuer = _folded(aggregated)
        if issuer in self._texts or any(self._is_part(text, issuer) for text in self._texts):
            return True
        if self._ends:
            short, (start, end) = _folded(short_name(aggregated)), self._ends
            if short.startswith(start) and short.endswith(end):
                return True
        if self._attributes:
            # Of an attribute that is repeated, the column has one value.
            return all(_has(issuer, *each) for each in self._attributes.items())
        return any(
            _has(issuer, "o", {text[: bracket.start()]})
            and _has(issuer, "cn", {text[bracket.end() : -1]})
            for text in self._texts
            if text.endswith(")")
            for bracket in re.finditer(r" ?\(", text)
        )

    def _is_part(self, text: str, issuer: str) -> bool:
        if not self._attributes:
            return text in issuer
        return not self.is_strict and bool(re.search(rf"{re.escape(text)}(?!(?<=\w)\w)", issuer))


def _attributes_in(text: str) -> dict[str, set[str]]:
    """The stored attributes of a distinguished name. It is empty for any other text."""
    given: dict[str, set[str]] = defaultdict(set)
    at = 0
    while at < len(text):
        if not (found := _ATTRIBUTE.match(text, at)):
            return {}
        value = found["plain"] if found["quoted"] is None else found["quoted"].replace('""', '"')
        key, at = found["key"].lower(), found.end()
        given[_STORED.get(key, key)].add(_folded(_unescaped(value)).strip())
    if given and given.keys() <= _NOT_STORED:
        cause = f"the issuer {text[:80]!r} has no attribute that is stored"
        raise UsageError(cause, remedy="give its CN, O, OU, C, ST or L")
    return {key: values for key, values in given.items() if key in _STORED}


def _has(issuer: str, key: str, values: set[str]) -> bool:
    """Only the first `/key=` counts, as a later one is text within another attribute's value."""
    _, found, rest = issuer.partition(f"/{key}=")
    rest = rest.lstrip()
    ends = (rest[len(value) :] for value in values if found and rest.startswith(value))
    return any(re.match(r" ?(?:/\w+=|$)", end) for end in ends)


def _unescaped(text: str) -> str:
    r"""OpenSSL writes a comma as `\,`, and é as `\C3\A9`, `\xC3\xA9`, `\E9` or `\U00E9`."""

    def character(escape: re.Match[str]) -> str:
        if not escape[1]:
            return escape[3] or chr(int(escape[2], 16))
        data = bytes.fromhex(re.sub(r"\\x?", "", escape[1]))
        try:
            text = data.decode()
        except UnicodeDecodeError:
            text = data.decode("latin-1")
        return text if text.isprintable() else escape[0]  # the column escapes controls too

    return _ESCAPES.sub(character, text)


def _folded(text: str) -> str:
    if not text.isascii():
        text = unicodedata.normalize("NFKC", text.translate(_QUOTES))
    return re.sub(r"\s+", " ", text).casefold()
