"""Whether a certificate gives an alert, and for which of its names."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import NamedTuple

from ctingest_watch.certificate import Certificate, Match
from ctingest_watch.messages.alert import SHORT_ID
from ctingest_watch.rules.expected import Silence
from ctingest_watch.rules.rules import Rules

EXCLUSION, RENEWALS = "exclusion", "--expect-renewals"

VoucherOf = Callable[[str], str | None]
"""Given a name, the id of an earlier certificate that this one renews."""


class Verdict(NamedTuple):
    matches: Sequence[Match]
    silence: Silence | None = None


def verdict_on(found: Certificate, rules: Rules, voucher_of: VoucherOf) -> Verdict:
    watchlist, expected = rules.watchlist, rules.expected
    matches = watchlist.matcher.matches(found)
    excluded = {match.name: watchlist.exclusions.of_name(match.name) for match in matches}
    counted = [match for match in matches if not excluded[match.name]]
    if found.is_unparsed or not matches:
        return Verdict(counted)
    if not counted:
        return Verdict(matches, _joined([Silence(EXCLUSION, e) for e in excluded.values() if e]))
    if silence := expected.by_hash(found):
        return Verdict(counted, silence)

    items_of = defaultdict(list)
    for match in (each for each in counted if not each.rule):
        items_of[match.name].append(match.item)
    reasons = []
    for name, items in items_of.items():
        if not (reason := _why_expected(found, name, items, rules, voucher_of)):
            return Verdict(counted)
        reasons.append(reason)
    lookalikes = [match for match in counted if match.rule]
    return Verdict(lookalikes) if lookalikes else Verdict(counted, _joined(reasons))


def _why_expected(
    found: Certificate, name: str, items: Sequence[str], rules: Rules, voucher_of: VoucherOf
) -> Silence | None:
    if line := rules.watchlist.expecting(found.issuer_aggregated, name, items):
        return Silence("issuer", line)
    if by_issuer := rules.expected.by_issuer(found):
        return by_issuer
    if rules.expects_renewals and (voucher := voucher_of(name)):
        return Silence("renewal", f"{RENEWALS}, after {voucher[:SHORT_ID]}")
    return None


def _joined(reasons: Sequence[Silence]) -> Silence:
    """Different names may be expected for different reasons."""
    return Silence(reasons[0].kind, "; ".join(dict.fromkeys(each.rule for each in reasons)))
