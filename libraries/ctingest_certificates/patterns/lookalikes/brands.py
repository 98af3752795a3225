"""Names that could be taken for a domain. A domain's brand is its label before the suffix."""

import re
import string
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cache
from itertools import chain, pairwise
from typing import Self

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from publicsuffixlist import PublicSuffixList

from ctingest_certificates.patterns.lookalikes.skeleton import skeleton
from ctingest_certificates.patterns.name_patterns import NameFilter, NamePatterns
from ctingest_certificates.patterns.names import Positions, containing, to_unicode

# The fewest letters with which a brand gets every rule, typos under its own suffix, and `contains`
# for whole words.
_LONG, _MEDIUM, _SHORT = 6, 5, 4
_GRAM = 4
# In a typo, it stands for any character outside ASCII.
_FOREIGN = "?"
_ALPHABET = f"{string.ascii_lowercase}{string.digits}-{_FOREIGN}"


@cache
def _suffix_list() -> PublicSuffixList:
    return PublicSuffixList()


def is_top_level_domain(word: str) -> bool:
    return "." not in word and bool(_suffix_list().publicsuffix(word, accept_unknown=False))


def split_suffix(name: str) -> tuple[list[str], str]:
    """The labels before a name's public suffix, and that suffix."""
    labels = list(filter(None, name.split(".")))
    suffix = _suffix_list().publicsuffix(".".join(labels)) or ""
    return labels[: len(labels) - suffix.count(".") - 1], suffix


@dataclass(frozen=True)
class Brand:
    domain: str
    label: str
    skeleton: str
    suffix: str

    @classmethod
    def of(cls, domain: str) -> Self:
        labels, suffix = split_suffix(to_unicode(domain))
        if not labels:  # a public suffix, such as nhs.uk, can be someone's brand
            first, _, suffix = suffix.partition(".")
            labels = [first]
        return cls(domain, labels[-1], skeleton(labels[-1]), suffix)

    def typos(self) -> set[str]:
        """The skeletons of the label with a character added, dropped, changed or swapped."""
        label, found = self.label, set()
        for at in range(len(label) + 1):
            head, tail = label[:at], label[at:]
            found |= {head + tail[1:], head + tail[1:2] + tail[:1] + tail[2:]}
            found |= {head + c + rest for c in {*_ALPHABET, *label} for rest in (tail, tail[1:])}
        return set(map(skeleton, found))

    def rule_for(self, labels: list[str], suffix: str, is_typo: bool) -> str | None:
        """`is_typo` says whether the last of the labels is among `typos`."""
        skeletons, size = [skeleton(label) for label in labels], len(self.label)
        if labels[-1] == self.label:
            return None if suffix == self.suffix else "other_suffix"
        if skeletons[-1] == self.skeleton:
            return "confusable"
        is_split = "".join(skeletons[-2:]) == self.skeleton
        if (is_typo or is_split) and size >= (_MEDIUM if suffix == self.suffix else _LONG):
            return "typo"
        if size >= _LONG:
            parts = [text.replace("-", "") for text in skeletons]
            whole = self.skeleton.replace("-", "")
            is_inside = any(whole in part for part in parts)
            return "contains" if is_inside or whole in map("".join, pairwise(parts)) else None
        is_word = f"-{self.skeleton}-" in f"-{'-'.join(skeletons)}-"
        return "contains" if is_word and size >= _SHORT else None


class Lookalikes(NameFilter):
    """The names that look like any of some domains, and are not under one of them."""

    def __init__(self, domains: Iterable[str]) -> None:
        domains = list(domains)
        self._owned = NamePatterns(f".{domain}" for domain in domains)
        self._by_label: dict[str, tuple[Brand, ...]] = defaultdict(tuple)
        self._by_gram: dict[str, list[Brand]] = defaultdict(list)
        for brand in map(Brand.of, domains):
            for label in brand.typos() if len(brand.label) >= _MEDIUM else [brand.skeleton]:
                self._by_label[label] += (brand,)
            if len(brand.label) >= _SHORT:
                self._by_gram[_joined(brand.skeleton)[:_GRAM]].append(brand)
        self._labels = set(self._by_label)
        # For some lengths, the hashes of the brands' beginnings.
        self._beginnings: dict[int, NDArray[np.bool_]] = defaultdict(
            lambda: np.zeros(1 << 20, bool)
        )
        for brand in chain.from_iterable(self._by_gram.values()):
            data = _joined(brand.skeleton).encode()
            size = _LONG if len(data) >= _LONG else len(data)
            self._beginnings[size][_hashed_grams(data, size)[:1]] = True

    def matches(self, reading: str) -> Iterator[tuple[str, str]]:
        """Each domain that a reading of a name looks like, with the rule that says so."""
        name = to_unicode(reading) if "xn--" in reading else reading
        text = skeleton(name)
        joined = _joined(text)
        grams = self._by_gram.keys() & {joined[at : at + _GRAM] for at in range(len(joined))}
        inside = [b for gram in grams for b in self._by_gram[gram] if _joined(b.skeleton) in joined]
        if not (inside or any(map(self._near, text.split(".")))):
            return
        labels, suffix = split_suffix(name)
        if labels and not self._owned.matching(reading):
            near = self._near(skeleton(labels[-1]))
            for brand in dict.fromkeys([*near, *inside]):
                if rule := brand.rule_for(labels, suffix, brand in near):
                    yield brand.domain, rule

    def regular_hits(self, readings: pa.Array) -> Positions:
        texts = readings.to_pylist()
        candidates = np.union1d(self._candidates(texts), containing(readings, "xn--")).tolist()
        return np.array([at for at in candidates if any(self.matches(texts[at]))], np.intp)

    def _near(self, label: str) -> tuple[Brand, ...]:
        """The brands whose skeleton this is, or one typo of it."""
        masked = label if label.isascii() else re.sub(r"[^\0-\x7f]", _FOREIGN, label)
        return self._by_label.get(label) or self._by_label.get(masked, ())

    def _candidates(self, readings: list[str]) -> Positions:
        """Those that may match. They are treated as one text, which is much quicker."""
        lines = "\n".join(readings)
        if readings and (lines.count("\n") >= len(readings) or not lines.isascii()):
            is_odd = np.array([not text.isascii() or "\n" in text for text in readings])
            others = np.where(is_odd, "", np.array(readings, object)).tolist()
            return np.union1d(self._candidates(others), np.flatnonzero(is_odd))
        lines = skeleton(f"\n{lines}\n")
        dotted = lines.replace("\n", ".")
        labels = self._labels.intersection(dotted.split("."))
        starts = [found.start() for label in labels for found in _find_all(f".{label}.", dotted)]
        joined = _joined(lines).encode()
        begins = np.zeros(len(joined), bool)
        for size, is_known in self._beginnings.items():
            begins |= is_known[_hashed_grams(joined, size)]
        inside = _lines_at(joined, np.flatnonzero(begins))
        return np.union1d(_lines_at(lines.encode(), np.array(starts)), inside)


def _joined(text: str) -> str:
    return text.replace(".", "").replace("-", "")


def _find_all(needle: str, text: str) -> Iterator[re.Match[str]]:
    """Without its last character, which may begin the next match."""
    return re.finditer(f"{re.escape(needle[:-1])}(?={re.escape(needle[-1])})", text)


def _hashed_grams(data: bytes, size: int) -> NDArray[np.intp]:
    """Twenty bits for the `size` bytes at each position, of which there are at most eight."""
    grams = np.ndarray(len(data), "<u8", data + bytes(8), strides=1) & np.uint64(
        (1 << 8 * size) - 1
    )
    return np.asarray((grams * np.uint64(0x9E3779B97F4A7C15)) >> 44).view(np.intp)


def _lines_at(data: bytes, offsets: NDArray[np.intp]) -> Positions:
    """For text in which a newline begins each line."""
    starts = np.flatnonzero(np.frombuffer(data, np.uint8) == ord("\n"))[:-1]
    return starts.searchsorted(offsets, "right") - 1
