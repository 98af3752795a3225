"""Patterns of names, matched against whole columns at once."""

import re
import unicodedata
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from ctingest import UsageError

MAX_LENGTH = 512

_DOTS = re.compile("[.\u3002]")


def to_unicode(name: str) -> str:
    """One spelling for a name, whatever its case, its trailing dot or its punycode."""
    labels = _DOTS.split(unicodedata.normalize("NFKC", name).lower())
    for at, label in enumerate(labels):
        if label.startswith("xn--") and len(label) < 64:
            with suppress(UnicodeError):
                decoded = label[4:].encode().decode("punycode")
                labels[at] = decoded if decoded.isprintable() and not decoded.isascii() else label
    return ".".join(labels).removesuffix(".")


def to_ascii(name: str) -> str:
    labels = to_unicode(name).split(".")
    return ".".join(
        s if s.isascii() or len(s) > 64 else "xn--" + s.encode("punycode").decode() for s in labels
    )


class Pattern:
    column = "all_domains"

    def __init__(self, text: str) -> None:
        """Commas separate patterns, and `\\,` is a comma within one."""
        parts = [part.replace("\\,", ",") for part in re.split(r"(?<!\\),", text)]
        keys = sorted({_key_of(part) for part in parts if part.strip()} or {_key_of("")})
        # Not by commas, because a ledger may have that key from a pattern that had a comma in it.
        self.key = "\n".join(keys)
        self._forms = [_Form(to_ascii(key), in_unicode=False) for key in keys]
        # Part of a label has no punycode of its own, so a star is also matched against Unicode.
        self._forms += [_Form(key, in_unicode=True) for key in keys if "*" in key]

    def __call__(self, rows: pa.Table) -> NDArray[np.bool_]:
        """For each row, whether any of its names matches."""
        lists = rows[self.column].combine_chunks()
        found = np.zeros(len(rows), bool)
        if len(hits := self.hits(lists.flatten())):
            found[np.asarray(pc.list_parent_indices(lists))[hits]] = True
        return found

    def hits(self, names: pa.Array) -> NDArray[np.intp]:
        """The positions of the names that match."""
        lowered = pc.ascii_lower(names.fill_null(""))
        return np.unique(np.concatenate([form.hits(lowered) for form in self._forms]))


def _key_of(text: str) -> str:
    if len(text) > MAX_LENGTH or not text.isprintable() or not text.strip(". "):
        remedy = "write example.com, .example.com or *example*"
        raise UsageError(f"{text[:80]!r} is not a pattern", remedy=remedy)
    return to_unicode(text.strip())


class _Form:
    """A pattern in one spelling: punycode or Unicode."""

    def __init__(self, text: str, *, in_unicode: bool) -> None:
        self._in_unicode = in_unicode
        below, name = text.startswith("."), text.removeprefix(".")
        body = ".*".join(map(_quoted, name.split("*")))
        # A substring of every match, which is much faster to search for than the regex.
        self._needle = max(name.split("*"), key=len)
        if below:
            body = rf"(.*\.)?{body}"
        elif "*" not in name and "." in name:
            self._needle = name[name.index(".") :]
            body = rf"{body}|\*{_quoted(self._needle)}"
        self._regex = rf"(?s)^({body})\.?$"

    def hits(self, lowered: pa.Array) -> NDArray[np.intp]:
        names = self._converted(lowered)
        candidates = np.flatnonzero(np.asarray(pc.match_substring(names, self._needle)))
        return np.compress(
            pc.match_substring_regex(names.take(candidates), self._regex), candidates
        )

    def _converted(self, names: pa.Array) -> pa.Array:
        needs_converting = pc.invert(pc.string_is_ascii(names))
        if self._in_unicode:
            needs_converting = pc.or_(needs_converting, pc.match_substring(names, "xn--"))
        if not needs_converting.true_count:
            return names
        converted = map(
            to_unicode if self._in_unicode else to_ascii, names.filter(needs_converting).to_pylist()
        )
        return pc.replace_with_mask(names, needs_converting, pa.array(converted, pa.string()))


def _quoted(text: str) -> str:
    return "".join(c if c.isalnum() else f"\\x{{{ord(c):x}}}" for c in text)
