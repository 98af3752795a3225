"""Choosing, for each watched name, the certificate that covers it longest."""

from collections.abc import Callable, Iterable, Iterator

from ctingest_certificates.patterns.keys import network_of
from ctingest_watch.messages.watched_name import Sighting, WatchedName
from ctingest_watch.rules.watchlist import Watchlist


class Inventory:
    """It holds one sighting for each name."""

    def __init__(self, watchlist: Watchlist, sightings: Iterable[Sighting] = ()) -> None:
        self._watchlist, self._longest = watchlist, dict[str, Sighting]()
        self.add(sightings)

    def add(self, sightings: Iterable[Sighting]) -> None:
        for new in sightings:
            old = self._longest.get(new.name, new)
            first_seen = min(filter(None, (old.first_seen, new.first_seen)), default=0)
            self._longest[new.name] = max(old, new, key=_length)._replace(first_seen=first_seen)

    def names(
        self, wanted: Callable[[Sighting | None], bool] = lambda _: True
    ) -> list[WatchedName]:
        """Those whose cover is wanted. The first to expire comes first, and one with none last."""
        found = (self._describe(name, wanted) for name in {*self._longest, *self._listed()})
        return sorted(filter(None, found), key=_place)

    def _listed(self) -> Iterator[str]:
        """The names that the list spells out. A domain's own name counts only if it is covered."""
        for item in self._watchlist.matcher.spelled_out:
            if not item.startswith(".") or self._wildcard_of(item[1:]):
                yield item.removeprefix(".")

    def _describe(self, name: str, wanted: Callable[[Sighting | None], bool]) -> WatchedName | None:
        own, wildcard = self._longest.get(name), self._wildcard_of(name)
        first = own or wildcard
        cover = max(filter(None, (own, wildcard)), key=_length, default=None)
        if not (wanted(cover) and (items := self._watchlist.owners_of(name))):
            return None
        return WatchedName(name, items, first.first_seen if first else 0, cover)

    def _wildcard_of(self, name: str) -> Sighting | None:
        return None if network_of(name) else self._longest.get(f"*.{name.partition('.')[2]}")


def _length(sighting: Sighting) -> tuple[int, int, str]:
    return sighting.not_after, sighting.not_before, sighting.tbs_sha256


def _place(name: WatchedName) -> tuple[bool, int, str]:
    return name.cover is None, name.cover.not_after if name.cover else 0, name.name
