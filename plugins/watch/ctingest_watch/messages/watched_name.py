"""A watched name, with the certificate that covers it longest."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from ctingest import csv_line
from ctingest_watch.messages.alert import Body, time_text

CAVEAT = "CT shows what was issued, not what is installed."

_LONGEST_NOTICE = 30 * 86_400


class Sighting(NamedTuple):
    """A name on a certificate. Times are in Unix seconds, and 0 if they are not known."""

    name: str
    """In lower case."""
    first_seen: float
    not_before: int
    not_after: int
    issuer: str
    tbs_sha256: str

    @property
    def due(self) -> float:
        """When a sixth of its lifetime is left, or 30 days if that is less."""
        return self.not_after - min((self.not_after - self.not_before) / 6, _LONGEST_NOTICE)


@dataclass(frozen=True)
class WatchedName:
    name: str
    items: tuple[str, ...]
    first_seen: float
    cover: Sighting | None
    """The longest certificate, under this name or a wildcard. None if there is none."""

    def expires_between(self, start: float, end: float) -> bool:
        return bool(self.cover and start <= self.cover.not_after < end)

    def as_json(self) -> Body:
        cover = self.cover or Sighting("", 0, 0, 0, "", "")
        known = {
            "first_seen": time_text(self.first_seen),
            "not_before": time_text(cover.not_before),
            "not_after": time_text(cover.not_after),
            "issuer": cover.issuer,
            "tbs_sha256": cover.tbs_sha256,
            "covered_by": cover.name,
        }
        return {"name": self.name} | {key: value or None for key, value in known.items()}


def as_csv(names: Iterable[WatchedName]) -> Iterator[str]:
    yield csv_line(WatchedName("", (), 0, None).as_json())
    yield from (csv_line(each.as_json().values()) for each in names)
