"""The warning that a certificate expires with no successor, and the report on a period."""

import hashlib
import json
import uuid
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from ctingest import counted
from ctingest_certificates.formatting import short_name
from ctingest_certificates.patterns.names import to_unicode
from ctingest_shared.covers.answer import Covers
from ctingest_watch.messages.alert import Alert, first_few, quoted, time_text
from ctingest_watch.messages.watched_name import CAVEAT, WatchedName

_NAMES_IN_A_REPORT = 10


def expiry_warning(names: Sequence[WatchedName], covers: Covers, now: float) -> Alert:
    """For names that one certificate covers longest."""
    cover, listed = names[0].cover, [each.name for each in names]
    assert cover is not None
    left = cover.not_after - now
    issuer, problems = short_name(cover.issuer), ", and ".join(covers.shortfalls)
    doubt = f"A successor may have been missed: {problems}. " if problems else ""
    text = (
        f"{'Expires in ' + _duration(left) if left > 0 else 'Expired'}, with no successor: "
        f"the certificate for {first_few(list(map(quoted, listed)))}"
        f"{f', issued by {quoted(issuer)},' if issuer else ''} "
        f"{'ends' if left > 0 else 'ended'} at {_minute(cover.not_after)}. "
        f"{doubt}{_scope(covers)}"
    )
    body = {
        "id": hashlib.sha256(json.dumps([listed, cover.not_after]).encode()).hexdigest(),
        "text": text,
        "reason": "expiring",
        "source_url": "",
        "watch_items": list(dict.fromkeys(item for each in names for item in each.items)),
        "matched": listed,
        "matched_unicode": list(map(to_unicode, listed)),
        "issuer": cover.issuer,
        "not_before": time_text(cover.not_before),
        "not_after": time_text(cover.not_after),
        "tbs_sha256": cover.tbs_sha256,
    }
    return Alert(body | covers.fields)


@dataclass(frozen=True)
class Period:
    """What happened between two reports."""

    start: float
    end: float
    found: Mapping[str, int]
    """The alerts by their reason, and those that were "silenced"."""
    open: int
    expiring: Sequence[WatchedName]
    unread_logs: Collection[str]
    """Those that are not being read at its end."""


def report_on(period: Period, covers: Covers) -> Alert:
    found, expiring = period.found, [each.name for each in period.expiring]
    new = {reason: found.get(reason, 0) for reason in ("match", "lookalike", "unparsed")}
    kinds = (
        f"{new['match']:,} for watched names, {counted(new['lookalike'], 'lookalike')}, "
        f"{new['unparsed']:,} unreadable"
    )
    names = first_few(list(map(quoted, expiring)), _NAMES_IN_A_REPORT)
    problems = ", and ".join(covers.shortfalls)
    lines = [
        f"ctingest's report from {_minute(period.start)} to {_minute(period.end)}:",
        f"New: {counted(sum(new.values()), 'certificate')} ({kinds})",
        f"Silenced: {counted(found.get('silenced', 0), 'certificate')}",
        f"Open: {counted(period.open, 'alert')}",
        f"Expiring with no successor: {counted(len(expiring), 'name')}" + (names and f" ({names})"),
        f"Not every log was read: {problems}" if problems else "Every log was read",
        _scope(covers),
    ]
    body = {
        "id": uuid.uuid4().hex,
        "text": "\n".join(lines),
        "reason": "report",
        "source_url": "",
        "since": time_text(period.start),
        "until": time_text(period.end),
        "new": sum(new.values()),
        "silenced": found.get("silenced", 0),
        "open": period.open,
        "expiring": expiring,
        "unread_logs": sorted(period.unread_logs),
    }
    return Alert(body | covers.fields)


def _scope(covers: Covers) -> str:
    return f"{covers.summary}. {CAVEAT}"


def _minute(seconds: float) -> str:
    return f"{time_text(seconds)[:16].replace('T', ' ')} UTC"


def _duration(seconds: float) -> str:
    hours = int(seconds // 3600)
    return counted(hours // 24, "day") if hours >= 48 else counted(max(hours, 1), "hour")
