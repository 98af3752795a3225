"""`!PATTERN`: names and addresses that count for nothing."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from ipaddress import summarize_address_range

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from ctingest import UsageError
from ctingest_certificates.patterns.address_names import AddressNames
from ctingest_certificates.patterns.keys import EXCLUDE, LOOKALIKE, is_hash, network_of
from ctingest_certificates.patterns.name_patterns import NameFilter, NamePatterns
from ctingest_certificates.patterns.names import Positions, Readings, readings_of, to_ascii
from ctingest_certificates.patterns.terms import Network


class Exclusions:
    """A wildcard is excluded only if every name that it stands for is."""

    def __init__(self, keys: Iterable[str]) -> None:
        """It takes those of the keys that begin with `!`."""
        self.keys = sorted(key for key in keys if key.startswith(EXCLUDE))
        patterns = [key.removeprefix(EXCLUDE) for key in self.keys]
        self.networks = {network: each for each in patterns if (network := network_of(each))}
        self._name_patterns = [each for each in patterns if not network_of(each)]
        self._outermost: list[Network] = []
        """In order, and without those that lie within another."""
        for network in sorted(self.networks, key=lambda each: (_start(each), each.prefixlen)):
            if not self._outermost or _end(self._outermost[-1]) < _start(network):
                self._outermost.append(network)

    @cached_property
    def _names(self) -> NamePatterns:
        return NamePatterns(self._name_patterns)

    @cached_property
    def _addresses(self) -> AddressNames:
        return AddressNames([*self.networks])

    def __bool__(self) -> bool:
        return bool(self.keys)

    def of_name(self, name: str) -> str | None:
        """An exclusion of a certificate's name or address. Each of its readings needs one."""
        found = [self._of_reading(each) for each in readings_of(name)] if self and name else [None]
        return found[0] if all(found) else None

    def among(self, readings: pa.Array) -> Positions:
        """The positions of the readings that are excluded."""
        found = self._names.regular_hits(readings)
        texts = readings.take(found)
        wildcards = found[np.asarray(pc.starts_with(texts, "*."))]
        wider = [at for at in wildcards.tolist() if not self._of_reading(readings[at].as_py())]
        addresses = self._addresses.regular_hits(readings) if self.networks else found[:0]
        return np.union1d(np.setdiff1d(found, wider), addresses)

    def outside(self, networks: Sequence[Network]) -> list[Network]:
        """What is left of some networks."""
        return [part for each in networks for part in _without(each, self._overlapping(each))]

    def check_against(self, keys: Iterable[str]) -> None:
        """Raise `UsageError` if they leave nothing of one of these patterns."""
        if not self:
            return
        keys = list(keys)
        # One pass finds the few that a pattern of names may cancel, since a list can be long.
        widest = pa.array([_forms_of(key)[-1] for key in keys], pa.string())
        suspects = set(self._names.regular_hits(widest).tolist())
        for at, key in enumerate(keys):
            if (at in suspects or network_of(key)) and (cancelling := self._cancelling(key)):
                cause = f"{cancelling[:80]} excludes all of {key[:80]}"
                raise UsageError(cause, remedy="remove one of the two, or exclude less")

    def _cancelling(self, key: str) -> str | None:
        if network := network_of(key):
            overlapping = self._overlapping(network)
            return None if self.outside([network]) else EXCLUDE + self.networks[overlapping[0]]
        if is_hash(key):
            return None
        found = list(map(self._of_reading, _forms_of(key)))
        return found[-1] if all(found) else None

    def _overlapping(self, network: Network) -> list[Network]:
        first = bisect_left(self._outermost, _start(network), key=_end)
        return self._outermost[first : bisect_right(self._outermost, _end(network), key=_start)]

    def _of_reading(self, reading: str) -> str | None:
        found = self._names.containing(reading)
        if self.networks and "/" not in reading and (address := network_of(reading)):
            found.update(self.networks[each] for each in self._overlapping(address))
        return EXCLUDE + min(found) if found else None


class Excluding(NameFilter):
    """The names that another filter finds, and that are not excluded."""

    def __init__(self, inner: NameFilter, exclusions: Exclusions) -> None:
        self.inner, self._exclusions = inner, exclusions

    def of_readings(self, lists: pa.Array, readings: Readings) -> NDArray[np.bool_]:
        found = super().of_readings(lists, readings)
        if isinstance(self.inner, NamePatterns) and "*" in self.inner.globs:
            has_no_name = np.asarray(pc.equal(pc.list_value_length(lists), 0).fill_null(True))
            # Its addresses decide instead, if some are excluded.
            return found if self._exclusions.networks else found | has_no_name
        return found

    def regular_hits(self, readings: pa.Array) -> Positions:
        return self._counted(readings, self.inner.regular_hits(readings))

    def any_hits(self, readings: pa.Array, irregular: Positions) -> Positions:
        return self._counted(readings, self.inner.any_hits(readings, irregular))

    def _counted(self, readings: pa.Array, hits: Positions) -> Positions:
        """Those of the positions whose readings are not excluded."""
        return np.delete(hits, self._exclusions.among(readings.take(hits))) if len(hits) else hits


def _forms_of(key: str) -> list[str]:
    """The readings that stand for all of a pattern's names, with the widest last.

    A star in a reading is matched only by a pattern that takes any text there.
    """
    if key.startswith(LOOKALIKE):
        return ["*"]
    return list(map(to_ascii, [key[1:], f"*{key}"] if key.startswith(".") else [key]))


def _start(network: Network) -> tuple[int, int]:
    return network.version, int(network.network_address)


def _end(network: Network) -> tuple[int, int]:
    return network.version, int(network.broadcast_address)


def _without(network: Network, excluded: Sequence[Network]) -> Iterator[Network]:
    """`excluded` is in order, and each of them overlaps the network and no other."""
    address = type(network.network_address)
    starts = [_start(network)[1], *(_end(each)[1] + 1 for each in excluded)]
    ends = [*(_start(each)[1] - 1 for each in excluded), _end(network)[1]]
    for start, end in zip(starts, ends, strict=True):
        if start <= end:
            yield from summarize_address_range(address(start), address(end))
