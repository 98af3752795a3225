"""The page /inventory."""

import math
import time
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial

from starlette.requests import Request
from starlette.responses import Response
from trio import to_thread

from ctingest import Error
from ctingest_serve.errors import status_of
from ctingest_serve.pages.rendering import page
from ctingest_serve.pages.watch import timeline
from ctingest_serve.pages.watch.links import TableLinks
from ctingest_serve.web.query_string import read
from ctingest_serve.web.site import while_connected
from ctingest_serve.web.watch.api import watch_of
from ctingest_serve.web.watch.filters import chosen_names, state_of
from ctingest_serve.web.watch.parameters import InventoryPageParameters, State
from ctingest_watch.certificate import organization_of
from ctingest_watch.messages.watched_name import CAVEAT, WatchedName

_NAMES_ON_A_PAGE = 200


@dataclass(frozen=True)
class _Overview:
    """Of every name, whatever the filters are."""

    total: int
    states: Mapping[State, int]
    weeks: Sequence[timeline.Week]
    issuers: Sequence[tuple[str, int]]
    """Each organisation, with the number of names that it covers now."""


@dataclass(frozen=True)
class _Rows:
    names: Sequence[WatchedName]
    first: int
    total: int
    page: int
    pages: int


async def inventory(request: Request) -> Response:
    render = partial(page, request, "inventory", caveat=CAVEAT)
    try:
        given = read(request, InventoryPageParameters)
        answer = await while_connected(request, watch_of(request).inventory)
    except Error as error:
        return render(status=status_of(error), error=error)
    names, now = answer.value.names, time.time()
    return render(
        now=now,
        as_of=answer.as_of,
        covers=answer.value.covers,
        overview=await to_thread.run_sync(_overview, names, now),
        rows=await to_thread.run_sync(_rows, names, given, now),
        links=await TableLinks.of(request),
        state_of=state_of,
        timeline=timeline,
    )


def _overview(names: Sequence[WatchedName], now: float) -> _Overview:
    current = [each.cover for each in names if each.cover and each.cover.not_after >= now]
    organizations = Counter[str]()
    for issuer, count in Counter(each.issuer for each in current).items():
        organizations[organization_of(issuer)] += count
    states = Counter(state_of(each, now) for each in names)
    return _Overview(len(names), states, timeline.weeks(current, now), organizations.most_common())


def _rows(names: Sequence[WatchedName], given: InventoryPageParameters, now: float) -> _Rows:
    def place(name: WatchedName) -> tuple[bool, bool, float]:
        """Names that were given up long ago must not bury those that expire next."""
        left = name.cover.not_after - now if name.cover else 0
        return name.cover is None, left < 0, abs(left)

    chosen = sorted(chosen_names(names, given, now), key=place)
    pages = max(math.ceil(len(chosen) / _NAMES_ON_A_PAGE), 1)
    start = ((number := min(given.page, pages)) - 1) * _NAMES_ON_A_PAGE
    return _Rows(chosen[start : start + _NAMES_ON_A_PAGE], start + 1, len(chosen), number, pages)
