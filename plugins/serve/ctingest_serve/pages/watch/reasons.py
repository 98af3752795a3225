"""Why an alert fired. One from an earlier release lacks some keys, and so says less."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from ctingest_certificates.patterns.names import to_unicode
from ctingest_watch.messages.alert import Body
from ctingest_watch.messages.finding import RULES

REASONS = {
    "match": "Watched name",
    "lookalike": "Lookalike",
    "expiring": "Expiring",
    "unparsed": "Unreadable entry",
    "log_trouble": "Log in trouble",
    "log_recovered": "Log recovered",
}
_RENEWED = re.compile(r"--expect-renewals, after ([0-9a-f]{8,64})")


@dataclass(frozen=True)
class Lookalike:
    """The names that imitate one domain in one way."""

    names: Sequence[str]
    domain: str
    rule: str


@dataclass(frozen=True)
class Explanation:
    names: Sequence[str]
    """The matched names. The most surprising come first."""
    new_names: Sequence[str]
    earlier_issuers: Sequence[str]
    """The CAs that had issued for `moved_names` before this one did."""
    moved_names: Sequence[str]
    lookalikes: Sequence[Lookalike]
    characters: Sequence[tuple[str, str]]
    """Those of the lookalikes that are not ASCII, each with its name, since the eye cannot tell."""
    renews: Sequence[str]
    """The short ids of the certificates as whose renewal it was silenced."""
    other_names: Sequence[str]
    """Those on the certificate that match nothing."""


def explain(alert: Body) -> Explanation:
    matched, new = dict.fromkeys(alert.get("matched", ())), alert.get("new_names", ())
    moved: Mapping[str, Sequence[str]] = alert.get("earlier_issuers", {})
    alike = defaultdict(list)
    for each in alert.get("lookalikes", ()):
        alike[each["watch_item"].lstrip("~"), RULES.get(each["rule"], "")].append(each["name"])
    imitations = dict.fromkeys(name for names in alike.values() for name in names)
    unusual = dict.fromkeys(c for name in imitations for c in to_unicode(name) if not c.isascii())
    on_certificate = [*alert.get("dns_names", ()), *alert.get("ip_addresses", ())]
    return Explanation(
        names=list(dict.fromkeys([*new, *moved, *imitations, *matched])),
        # That a lookalike is new adds nothing.
        new_names=[name for name in new if name not in imitations],
        earlier_issuers=sorted({issuer for each in moved.values() for issuer in each}),
        moved_names=list(moved),
        lookalikes=[Lookalike(names, *how) for how, names in alike.items()],
        characters=[(c, f"U+{ord(c):04X} {unicodedata.name(c, '')}".strip()) for c in unusual],
        renews=list(dict.fromkeys(_RENEWED.findall(alert.get("silenced_rule", "")))),
        other_names=[name for name in dict.fromkeys(on_certificate) if name not in matched],
    )
