"""`!PATTERN`: names and addresses that count for nothing."""

from collections.abc import Iterable, Sequence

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
        self._names = NamePatterns(each for each in patterns if not network_of(each))
        self._addresses = AddressNames([*self.networks])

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
        left = list(networks)
        for excluded in self.networks:
            left = [part for each in left for part in _without(each, excluded)]
        return left

    def check_against(self, keys: Iterable[str]) -> None:
        """Raise `UsageError` if they leave nothing of one of these patterns."""
        for key in keys if self else ():
            if cancelling := self._cancelling(key):
                cause = f"{cancelling[:80]} excludes all of {key[:80]}"
                raise UsageError(cause, remedy="remove one of the two, or exclude less")

    def _cancelling(self, key: str) -> str | None:
        if network := network_of(key):
            overlapping = (text for each, text in self.networks.items() if each.overlaps(network))
            return None if self.outside([network]) else EXCLUDE + next(overlapping)
        if is_hash(key):
            return None
        # A star in a reading is matched only by a pattern that takes any text there.
        forms = ["*"] if key.startswith(LOOKALIKE) else [key]
        forms = [key[1:], f"*{key}"] if key.startswith(".") else forms
        found = [self._of_reading(to_ascii(form)) for form in forms]
        return found[-1] if all(found) else None

    def _of_reading(self, reading: str) -> str | None:
        found = self._names.containing(reading)
        if self.networks and "/" not in reading and (address := network_of(reading)):
            found.update(text for each, text in self.networks.items() if each.overlaps(address))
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


def _without(network: Network, excluded: Network) -> Iterable[Network]:
    if network.version != excluded.version or not network.overlaps(excluded):
        return [network]
    if network.prefixlen >= excluded.prefixlen:
        return []
    return network.address_exclude(excluded)  # type: ignore[arg-type]
