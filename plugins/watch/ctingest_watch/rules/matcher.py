"""Finding the rows that some watch items match, and saying why each does."""

from collections import defaultdict
from collections.abc import Collection, Iterator
from functools import cached_property
from ipaddress import ip_network

from ctingest_certificates.patterns.address_names import AddressNames
from ctingest_certificates.patterns.keys import LOOKALIKE, name_in, network_of
from ctingest_certificates.patterns.lookalikes.brands import Lookalikes, split_suffix
from ctingest_certificates.patterns.name_patterns import NamePatterns
from ctingest_certificates.patterns.names import readings_of, to_ascii, to_unicode
from ctingest_certificates.patterns.terms import Addresses, Term
from ctingest_watch.certificate import Certificate, Match

EVERYTHING = "."
UNPARSED = "(unparsed)"
"""An item of every list, which stands for the rows that `UnparsedRows` finds."""


class Matcher:
    def __init__(self, items: Collection[str]) -> None:
        self.items = frozenset(items)
        self._networks = {network: item for item in items if (network := network_of(item))}
        self._domains = sorted(item[1:] for item in items if item.startswith(LOOKALIKE))
        # A common name can be an address.
        ranges = {item for item in self._networks.values() if "/" in item}
        others = {UNPARSED, EVERYTHING, *ranges}
        self._names = {
            name_in(item) for item in self.items - others if not item.startswith(LOOKALIKE)
        }

    @cached_property
    def terms(self) -> list[Term]:
        """A row that matches an item other than `UNPARSED` matches one of these."""
        if EVERYTHING in self.items:
            return [NamePatterns(["*"])]
        terms: list[Term] = [self._patterns] if self._names else []
        if self._domains:
            terms.append(self._lookalikes)
        if self._networks:
            terms += [Addresses(self._networks), *AddressNames.needed_for([*self._networks])]
        return terms

    @property
    def columns(self) -> dict[str, list[str]]:
        """Those that each kind of item needs."""
        has_names = self.items - {*self._networks.values(), UNPARSED}
        return {
            "watching names": [NamePatterns.column] if has_names or self._names else [],
            "watching addresses": [Addresses.column] if self._networks else [],
        }

    @cached_property
    def without_lookalikes(self) -> "Matcher":
        own = {item for item in self.items if not item.startswith(LOOKALIKE)}
        return self if own == self.items else Matcher(own)

    @cached_property
    def spelled_out(self) -> frozenset[str]:
        """The items that are one name or address, or one domain with its subdomains."""
        return frozenset(item for item in self._names if "*" not in item)

    def only_covered_by(self, name: str, items: Collection[str]) -> set[str]:
        """Those of a wildcard's items that match some of its names, and not all."""
        if "*" not in name and "?" not in name:
            return set()
        whole = {each for text in readings_of(name) for each in self._patterns.containing(text)}
        return self._names.intersection(items) - whole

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
            items = sorted(self._items_matching(reading))
            yield from (Match(item, name) for item in [*items, *self._ranges_with(reading)])
            if self._domains and not items:
                for domain, rule in self._lookalikes.matches(reading):
                    yield Match(LOOKALIKE + domain, name, rule)

    def _items_matching(self, reading: str) -> set[str]:
        patterns = self._patterns.matching(reading)
        items = patterns & self._names
        for pattern in patterns:
            items.update(self._examples.get(pattern, ()))
            for glob in self._wildcards.get(pattern, ()) if reading.startswith("*.") else ():
                label = glob.removeprefix(".").partition(".")[0].replace("*", "x")
                if glob in self._patterns.matching(to_ascii(label) + reading[1:]):
                    items.add(glob)
        return items

    def _ranges_with(self, text: str) -> Iterator[str]:
        if (address := network_of(text)) and "/" not in text:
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
        return NamePatterns(map(to_unicode, {*self._names, *self._examples, *self._wildcards}))

    @cached_property
    def _examples(self) -> dict[str, list[str]]:
        """A name that each glob such as `api-*.example.com` matches, and the globs that it is for.

        A certificate whose wildcard covers that name is valid for the others too.
        """
        examples = defaultdict(list)
        for item in self._names:
            first, _, rest = item.partition(".")
            if "*" in first and rest and "*" not in rest:
                examples[to_ascii(item.replace("*", "x"))].append(item)
        return examples

    @cached_property
    def _wildcards(self) -> dict[str, list[str]]:
        """For globs such as `vpn.corp.*`: the pattern `*.corp.*`, of wildcards that may cover them.

        `vpn.*.com` has none, since it names no domain: every wildcard in .com would cover it.
        """
        wildcards = defaultdict(list)
        for item in self._names:
            rest = item.removeprefix(".").partition(".")[2]
            if "*" in rest and any(label.strip("*") for label in split_suffix(rest)[0]):
                wildcards[f"*.{rest}"].append(item)
        return wildcards

    @cached_property
    def _lookalikes(self) -> Lookalikes:
        return Lookalikes(self._domains)
