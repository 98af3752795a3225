"""Turning a request's parameters into a choice of alerts, or of watched names."""

import re
from collections.abc import Iterable

from ctingest import UsageError, values
from ctingest_certificates.patterns.names import to_unicode
from ctingest_serve.web.watch.parameters import AlertParameters, InventoryFilters, State
from ctingest_watch.messages.watched_name import WatchedName
from ctingest_watch.store.triage import Place, Selection

_CURSOR = re.compile(r"a1\.([01])\.([0-9]{1,18})")
_ID = re.compile(r"[0-9a-f]{8,64}")


def selection_of(given: AlertParameters) -> Selection:
    since = values.moment(given.since) if given.since else None
    digits = digits_of(given.id) if given.id else None
    return Selection(given.status, since, given.reason, given.item, given.text, digits)


def digits_of(text: str) -> str:
    """Unlike the command line, it refuses `all`, which could include alerts nobody has seen."""
    if not _ID.fullmatch(digits := text.lower().replace(":", "")):
        raise UsageError(f"{text[:80]!r} is not an alert's id", remedy="give 8 to 64 hex digits")
    return digits


def cursor_of(place: Place) -> str:
    return f"a1.{place.is_open:d}.{place.number}"


def place_of(cursor: str | None) -> Place | None:
    if cursor is None:
        return None
    if not (parts := _CURSOR.fullmatch(cursor)):
        raise UsageError("that is not a cursor", remedy="pass a reply's `next_cursor`")
    return Place(parts[1] == "1", int(parts[2]))


def state_of(name: WatchedName, now: float) -> State:
    if not name.cover:
        return "unseen"
    return "expired" if name.cover.not_after < now else "due" if name.cover.due <= now else "valid"


def chosen_names(
    names: Iterable[WatchedName], given: InventoryFilters, now: float
) -> list[WatchedName]:
    if given.expiring:
        end = now + values.duration(given.expiring)
        names = (each for each in names if each.expires_between(now, end))
    if given.state:
        names = (each for each in names if state_of(each, now) == given.state)
    if text := (given.text or "").lower():
        names = (each for each in names if text in each.name or text in to_unicode(each.name))
    if issuer := (given.issuer or "").lower():
        names = (each for each in names if each.cover and issuer in each.cover.issuer.lower())
    return list(names)
