"""Matching many patterns of names in one pass."""

import re
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from ctingest_certificates.patterns.names import (
    Positions,
    Readings,
    containing,
    contents,
    fixed_suffix,
    to_ascii,
    to_unicode,
)
from ctingest_certificates.patterns.terms import rows_with

# Up to this many, a pass for each pattern is quicker than one pass for all.
_FEW = 4
# RE2 refuses a very large expression.
_GLOBS_PER_EXPRESSION = 50


class NameFilter(ABC):
    """A `Term` that judges each name by its readings alone, so that the index can answer it."""

    column = "all_domains"

    def __call__(self, lists: pa.Array) -> NDArray[np.bool_]:
        return self.of_readings(lists, Readings.of(lists.flatten()))

    def of_readings(self, lists: pa.Array, readings: Readings) -> NDArray[np.bool_]:
        """The same, for a caller that has many filters for one array."""
        return rows_with(lists, self._hits(readings))

    def hits(self, names: pa.Array) -> Positions:
        """The positions of the names that match."""
        return self._hits(Readings.of(names))

    def _hits(self, readings: Readings) -> Positions:
        plain = self.regular_hits(readings.lowered)
        if not len(readings.others):
            return plain
        others = self.any_hits(readings.others, readings.is_irregular.nonzero()[0])
        return np.union1d(plain[readings.is_plain[plain]], readings.origins[others])

    @abstractmethod
    def regular_hits(self, readings: pa.Array) -> Positions:
        """The positions of the readings that match, leaving irregular wildcards aside."""

    def any_hits(self, readings: pa.Array, irregular: Positions) -> Positions:
        """The same, when the readings at some positions have irregular wildcards."""
        return self.regular_hits(readings)


class NamePatterns(NameFilter):
    """Each pattern is as `to_unicode` spells it."""

    def __init__(self, patterns: Iterable[str]) -> None:
        self.exact: set[str] = set()
        self.domains: set[str] = set()
        self.parents: set[str] = set()
        """The domains of patterns such as `*.example.com`, which match only the names below."""
        self.globs: list[str] = []
        for pattern in patterns:
            if is_glob(pattern):
                self.globs.append(pattern)
            elif pattern.startswith("*."):
                self.parents.add(to_ascii(pattern[2:]))
            elif pattern.startswith("."):
                self.domains.add(to_ascii(pattern[1:]))
            else:
                self.exact.add(to_ascii(pattern))
        names = self.exact | self.domains
        self.whole_names = names | {f"*{name[name.index('.') :]}" for name in names if "." in name}
        """The readings that match by being equal: those names, and their wildcards."""
        self._whole_names = _TextSet(self.whole_names)
        lengths = [len(name.encode()) for name in self.whole_names]
        self._is_length = np.isin(np.arange(max(lengths, default=0) + 2), lengths)
        """For each length, whether one of those has it. The last stands for all greater ones."""
        self.suffixes = {f".{domain}" for domain in self.domains | self.parents}
        """The readings that end with one of these match."""
        self._suffixes = _TextSet(self.suffixes)
        self._depths = {suffix.count(".") for suffix in self.suffixes}
        self._globs = _Globs(self.globs)

    def __call__(self, lists: pa.Array) -> NDArray[np.bool_]:
        return np.ones(len(lists), bool) if "*" in self.globs else super().__call__(lists)

    def of_readings(self, lists: pa.Array, readings: Readings) -> NDArray[np.bool_]:
        # `*` also matches a certificate with no name.
        return self(lists) if "*" in self.globs else super().of_readings(lists, readings)

    def matching(self, reading: str) -> set[str]:
        """The exact names, domains (in punycode) and globs that one reading matches."""
        found = self.containing(reading)
        if "*" in reading or "?" in reading:
            found.update(self._covered_by(reading))
        return found

    def containing(self, reading: str) -> set[str]:
        """Those that match all the names that a reading stands for, if it is a wildcard."""
        labels = reading.split(".")
        parents = [".".join(labels[at:]) for at in range(len(labels))]
        found = {f".{domain}" for domain in self.domains.intersection(parents)}
        found.update(f"*.{domain}" for domain in self.parents.intersection(parents[1:]))
        return found.union(self.exact & {reading}, self._globs.matching(reading))

    def regular_hits(self, readings: pa.Array) -> Positions:
        is_hit = np.zeros(len(readings), bool)
        if len(readings):
            for found in (
                *self._equal(readings),
                *self._below(readings),
                *self._globs.hits(readings),
            ):
                is_hit[found] = True
        return is_hit.nonzero()[0]

    def any_hits(self, readings: pa.Array, irregular: Positions) -> Positions:
        texts = readings.take(irregular).to_pylist()
        covers = np.array([any(self._covered_by(text)) for text in texts], bool)
        return np.union1d(self.regular_hits(readings), irregular[covers])

    def _equal(self, readings: pa.Array) -> Iterator[Positions]:
        if self.whole_names:
            lengths = np.asarray(pc.binary_length(readings))
            (candidates,) = self._is_length.take(lengths, mode="clip").nonzero()
            yield np.compress(self._whole_names.has(readings.take(candidates)), candidates)

    def _below(self, readings: pa.Array) -> Iterator[Positions]:
        if len(self.suffixes) <= _FEW:
            yield from (np.flatnonzero(pc.ends_with(readings, each)) for each in self.suffixes)
            return
        edges, data = contents(readings)
        (dots,) = (data == ord(".")).nonzero()
        dots_before = dots.searchsorted(edges)
        for depth in self._depths:
            (deeper,) = (np.diff(dots_before) >= depth).nonzero()
            # Strings that alternate between a suffix and the bytes up to the next, with no copy.
            cuts = np.stack([dots[dots_before[deeper + 1] - depth], edges[deeper + 1]], axis=1)
            buffers = pa.py_buffer(cuts.astype(np.int32)), pa.py_buffer(data)
            pieces = pa.StringArray.from_buffers(max(cuts.size - 1, 0), *buffers)
            suffixes = pieces.take(np.arange(0, len(pieces), 2))
            yield np.compress(self._suffixes.has(suffixes), deeper)

    def _covered_by(self, reading: str) -> Iterator[str]:
        """The exact names and the domains that a reading's wildcards could stand for."""
        labels, suffix = reading.split("."), fixed_suffix(reading)
        if suffix is None and not reading.startswith("*."):
            return
        for wanted, is_domain in self.by_parent.get(reading[2:] if suffix is None else suffix, ()):
            fits = len(labels) == len(wanted) or (is_domain and len(labels) > len(wanted))
            if fits and all(map(_label_covers, labels[-len(wanted) :], wanted)):
                yield ".".join(["", *wanted] if is_domain else wanted)

    @cached_property
    def by_parent(self) -> dict[str, list[tuple[list[str], bool]]]:
        """Under each of its parents, "" too: a pattern's labels, and whether it is a domain."""
        found = defaultdict(list)
        for names, is_domain in ((self.exact, False), (self.domains, True)):
            for labels in (name.split(".") for name in names):
                for at in range(len(labels)):
                    found[".".join(labels[at + 1 :])].append((labels, is_domain))
        return found


def is_glob(pattern: str) -> bool:
    """Whether it has a star other than a leading `*.`."""
    return "*" in pattern.removeprefix("*.")


def _label_covers(label: str, wanted: str) -> bool:
    if "*" not in label:
        return label in ("?", wanted)
    return _fits(label, wanted)


def _fits(glob: str, wanted: str) -> bool:
    """Unlike a regular expression of Python's, it takes linear time."""
    first, *middle, last = glob.split("*")
    if len(first + last) > len(wanted) or not (wanted.startswith(first) and wanted.endswith(last)):
        return False
    rest = wanted[len(first) : len(wanted) - len(last)]
    for piece in filter(None, middle):
        _, found, rest = rest.partition(piece)
        if not found:
            return False
    return True


class _TextSet:
    def __init__(self, texts: set[str]) -> None:
        self._texts, self._array = texts, pa.array(texts, pa.string())

    def has(self, texts: pa.Array) -> NDArray[np.bool_]:
        # Arrow hashes the whole set for each call, which a few texts do not repay.
        if len(texts) * 2 > len(self._texts):
            return np.asarray(pc.is_in(texts, self._array))
        return np.fromiter(map(self._texts.__contains__, texts.to_pylist()), bool, len(texts))


class _Globs:
    """Patterns with a star. Part of a label has no punycode, so Unicode is matched too."""

    def __init__(self, globs: Sequence[str]) -> None:
        self._forms = {form: glob for glob in globs for form in (glob, to_ascii(glob))}
        forms = list(self._forms)
        # Punycode keeps a label's ASCII characters in order, so every match has one of these.
        self._needles = {max(re.split("[^a-z0-9-]", form), key=len) for form in forms}
        starts = range(0, len(forms), _GLOBS_PER_EXPRESSION)
        groups = (map(_regex_of, forms[at : at + _GLOBS_PER_EXPRESSION]) for at in starts)
        self._expressions = [f"(?s)^(?:{'|'.join(group)})$" for group in groups]

    def matching(self, reading: str) -> Iterator[str]:
        texts = {reading, to_unicode(reading)} if self._forms else ()
        for form, glob in self._forms.items():
            shapes = (form[1:], f"*{form}") if form.startswith(".") else (form,)
            if any(_fits(shape, text) for shape in shapes for text in texts):
                yield glob

    def hits(self, readings: pa.Array) -> Iterator[Positions]:
        if not self._expressions:
            return
        candidates = np.arange(len(readings))
        if len(self._needles) <= _FEW:
            candidates = np.concatenate([containing(readings, each) for each in self._needles])
            readings = readings.take(candidates)
        encoded = containing(readings, "xn--")
        decoded = pa.array(map(to_unicode, readings.take(encoded).to_pylist()), pa.string())
        for expression in self._expressions:
            for texts, positions in ((readings, candidates), (decoded, candidates[encoded])):
                if len(texts):
                    yield np.compress(pc.match_substring_regex(texts, expression), positions)


def _regex_of(glob: str) -> str:
    body = ".*".join(map(_quoted, glob.removeprefix(".").split("*")))
    return rf"(?:.*\.)?{body}" if glob.startswith(".") else body


def _quoted(text: str) -> str:
    return "".join(c if c.isalnum() else f"\\x{{{ord(c):x}}}" for c in text)
