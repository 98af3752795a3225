"""Addresses that a certificate has as a DNS name or as its common name."""

from collections.abc import Sequence
from typing import Self

import numpy as np
import pyarrow as pa

from ctingest_certificates.patterns.name_patterns import NameFilter
from ctingest_certificates.patterns.names import Positions, containing, contents
from ctingest_certificates.patterns.terms import Addresses, Network


class AddressNames(NameFilter):
    def __init__(self, networks: Sequence[Network]) -> None:
        self._addresses = Addresses(networks)
        self.has_ipv6 = any(network.version == 6 for network in networks)

    @classmethod
    def needed_for(cls, networks: Sequence[Network]) -> list[Self]:
        """One IPv4 address has one spelling, so an exact name finds it."""
        others = [each for each in networks if each.version == 6 or each.num_addresses > 1]
        return [cls(others)] if others else []

    def regular_hits(self, readings: pa.Array) -> Positions:
        edges, data = contents(readings)
        if not len(data):
            return np.arange(0)
        # No top-level domain ends in a digit. Bytes wrap around, so this checks both ends.
        (candidates,) = (data.take(edges[1:] - 1) - ord("0") < 10).nonzero()
        if self.has_ipv6:
            candidates = np.union1d(candidates, containing(readings, ":"))
        return candidates[self._addresses.hits(readings.take(candidates))]
