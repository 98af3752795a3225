"""Estimating how fast a log grows, from the timestamps of a few of its entries."""

import math
import time

from ctingest import Error, Growth
from ctingest_ct_source.model.entries import read_entry
from ctingest_ct_source.net.http import FetchError
from ctingest_ct_source.protocols.static import StaticApi
from ctingest_ct_source.source.session import Session

_DAY = 86_400.0
_FIRST_DISTANCE, _MOST_SAMPLES = 256, 6
# A log is busier at some hours than at others, so the sample should span about a whole day.
_YOUNGEST, _OLDEST = 0.8 * _DAY, 2 * _DAY
_CLOCK_MARGIN = 3600.0
# A tile is compressed, and names its issuers by hash. A page has each chain in full, in base64.
_BYTES_IN_A_TILE, _BYTES_IN_A_PAGE = 700, 5000


async def estimate_growth(session: Session) -> Growth:
    """Look for an entry that is about a day old, and divide the later entries by its age."""
    head = session.tree.head
    download = _BYTES_IN_A_TILE if isinstance(session.api, StaticApi) else _BYTES_IN_A_PAGE
    if session.is_archive or session.log.is_read_only or not head.size:
        return Growth(0, 0 if session.is_archive else download)
    ages: dict[int, float] = {}
    distance = min(_FIRST_DISTANCE, head.size)
    while distance not in ages and len(ages) < _MOST_SAMPLES:
        try:
            leaf = await session.api.leaf(head.size - distance, head, 0)
        except FetchError as error:
            if ages:
                break
            cause = f"{session.log.url} serves its head, but not its entries: {error}"
            raise Error(cause, remedy=error.remedy or "try again later") from None
        if (age := time.time() - read_entry(leaf, b"").timestamp / 1000) < -_CLOCK_MARGIN:
            cause = f"{session.log.url} has dated entry {head.size - distance} in the future"
            raise Error(cause, remedy="check this machine's clock")
        ages[distance] = age = max(age, 1)
        if _YOUNGEST <= age <= _OLDEST:
            break
        distance = min(max(round(distance * _DAY / age), 1), head.size)
    best = min(ages, key=lambda each: abs(math.log(ages[each] / _DAY)))
    return Growth(best * _DAY / ages[best], download)
