"""Finding the rows that some watch items match, and saying why each does."""

from collections import defaultdict
from collections.abc import Collection, Iterator
from functools import cached_property
from ipaddress import ip_network

from ctingest_certificates.patterns.name_patterns import NamePatterns
from ctingest_certificates.patterns.names import readings_of, to_unicode
from ctingest_certificates.patterns.pattern import network_of
from ctingest_certificates.patterns.terms import Addresses, Term
from ctingest_watch.alert import Certificate, Match
from ctingest_watch.rules.lookalikes import Lookalikes
from ctingest_watch.rules.watchlist import EVERYTHING, LOOKALIKE

UNPARSED = "(unparsed)"
"""An item of every list, which stands for the rows that `UnparsedRows` finds."""


class Matcher:
    def __init__(self, items: Collection[str]) -> None:
        self.items = frozenset(items)
        self._networks = {network: item for item in items if (network := network_of(item))}
        self._domains = sorted(item[1:] for item in items if item.startswith(LOOKALIKE))
        # A common name can be an address.
        self._names = {item for item in items if item[0] not in "(~" and "/" not in item}
        self._names.discard(EVERYTHING)

    @cached_property
    def terms(self) -> list[Term]:
        """A row that matches an item other than `UNPARSED` matches one of these."""
        if EVERYTHING in self.items:
            return [NamePatterns(["*"])]
        terms: list[Term] = [self._patterns] if self._names else []
        if self._domains:
            terms.append(self._lookalikes)
        if self._networks:
            terms.append(Addresses(self._networks))
        return terms

    @property
    def columns(self) -> dict[str, list[str]]:
        """Those that each kind of item needs."""
        has_names = self.items - {*self._networks.values(), UNPARSED}
        return {
            "watching names": [NamePatterns.column] if has_names or self._names else [],
            "watching addresses": [Addresses.column] if self._networks else [],
        }

    def matches(self, certificate: Certificate) -> list[Match]:
        found = [match for name in certificate.all_domains for match in self._of_name(name)]
        for address in certificate.ip_addresses:
            found += [Match(item, address) for item in self._ranges_with(address)]
        if EVERYTHING in self.items and certificate.not_after != 0:
            names = [*certificate.all_domains, *certificate.ip_addresses]
            found += [Match(EVERYTHING, name) for name in names or [""]]
        return list(dict.fromkeys(found))

    def _of_name(self, name: str) -> Iterator[Match]:
        for reading in readings_of(name):
            items = sorted(self._patterns.matching(reading))
            yield from (Match(item, name) for item in items)
            if self._domains and not (items or self._owned.matching(reading)):
                for domain, rule in self._lookalikes.matches(reading):
                    yield Match(LOOKALIKE + domain, name, rule)

    def _ranges_with(self, text: str) -> Iterator[str]:
        if address := network_of(text):
            for length in self._prefix_lengths[address.version]:
                network = ip_network((address.network_address, length), strict=False)
                if network in self._networks:
                    yield self._networks[network]

    @cached_property
    def _prefix_lengths(self) -> dict[int, set[int]]:
        lengths = defaultdict(set)
        for network in self._networks:
            lengths[int(network.version)].add(network.prefixlen)
        return lengths

    @cached_property
    def _patterns(self) -> NamePatterns:
        return NamePatterns(map(to_unicode, self._names))

    @cached_property
    def _owned(self) -> NamePatterns:
        return NamePatterns(f".{domain}" for domain in self._domains)

    @cached_property
    def _lookalikes(self) -> Lookalikes:
        return Lookalikes(self._domains)
