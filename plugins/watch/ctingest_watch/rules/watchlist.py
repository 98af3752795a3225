"""A watch list. An item is its one spelling, such as `.example.com` or `~example.com`."""

import logging
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path

from ctingest import UsageError, read_text
from ctingest_certificates.patterns.exclusions import Exclusions
from ctingest_certificates.patterns.issuer_names import IssuerName
from ctingest_certificates.patterns.keys import EXCLUDE, is_bare_word, is_hash, network_of
from ctingest_certificates.patterns.name_patterns import is_glob
from ctingest_certificates.patterns.names import to_ascii
from ctingest_certificates.patterns.pattern import check_limits
from ctingest_certificates.patterns.reader import EmptyList, read_list
from ctingest_watch.certificate import Certificate
from ctingest_watch.rules.matcher import EVERYTHING, UNPARSED, Matcher

logger = logging.getLogger("ctingest.watch")

_FORMS = "write one on each line: example.com, .example.com, ~example.com or 192.0.2.0/24"


class Watchlist:
    def __init__(self, keys: Collection[str], issuers: Iterable[tuple[str, str]] = ()) -> None:
        """`keys` has the items and the exclusions, and `issuers` pairs an item with an issuer."""
        self.items = frozenset(key for key in keys if not key.startswith(EXCLUDE))
        self.matcher, self.exclusions = Matcher(self.items | {UNPARSED}), Exclusions(keys)
        self.exclusions.check_against("*" if item == EVERYTHING else item for item in self.items)
        self.issuers: dict[str, list[IssuerName]] = defaultdict(list)
        for item, issuer in issuers:
            self.issuers[item].append(IssuerName(issuer, is_strict=True))

    def expecting(self, issuer: str, name: str, items: Sequence[str]) -> str | None:
        """The line by which an issuer is expected for a name that matches those items.

        The most specific item decides. A wildcard also needs each item that it covers.
        """
        if not any(item in self.issuers for item in items):
            return None
        covered = self.matcher.only_covered_by(name, items)
        whole = [item for item in items if item not in covered]
        most = max(map(_specificity, whole), default=0)
        deciding = [*(item for item in whole if _specificity(item) == most), *sorted(covered)]
        found = [
            next((each for each in self.issuers.get(item, ()) if each.matches(issuer)), None)
            for item in deciding
        ]
        return f'{deciding[0]} issuer="{found[0].text}"' if found[0] and all(found) else None

    def owners_of(self, name: str) -> tuple[str, ...]:
        """The items by which a name is in the inventory.

        A wildcard that only covers names which the list spells out is there under those names.
        """
        if self.exclusions.of_name(name):
            return ()
        matcher = self.matcher.without_lookalikes
        items = {match.item for match in matcher.matches(Certificate("", 0, all_domains=[name]))}
        return tuple(sorted(items - (matcher.only_covered_by(name, items) & matcher.spelled_out)))


def read_watchlist(path: Path) -> Watchlist:
    try:
        found = read_list(read_text(path, "watch list"), str(path), _item_of, is_watchlist=True)
    except EmptyList:
        raise UsageError(f"{path} has nothing to watch", remedy=_FORMS) from None
    check_limits(keys := set(found.keys))
    try:
        watchlist = Watchlist(keys, found.issuers)
    except UsageError as error:
        raise UsageError(f"in {path}, {error.cause}", remedy=error.remedy) from None
    if not watchlist.items:
        raise UsageError(f"{path} has nothing to watch but exclusions", remedy=_FORMS)
    if found.note:
        logger.warning("%s: %s", path, found.note)
    return watchlist


def _specificity(item: str) -> int:
    """A name outranks the domain of the same name, and a longer item a shorter one."""
    if network := network_of(item):
        return 1000 + network.prefixlen
    return len(item.replace("*", "")) + (0 if item.startswith(".") or "*" in item else 2)


def _item_of(key: str) -> str:
    if key.startswith(EXCLUDE):
        return key
    if network := network_of(key):
        return str(network if network.num_addresses > 1 else network.network_address)
    if is_hash(key):
        cause = f"{key[:80]!r} is a hash or a serial number, which no later certificate has"
        raise UsageError(cause, remedy=_FORMS)
    if is_bare_word(key):
        cause = f"{key[:80]!r} is not a domain"
        raise UsageError(cause, remedy=f"write *{key[:80]}* for every name that has it")
    if not key.strip("*"):
        return EVERYTHING
    if is_glob(key):
        return key[1:] if key.startswith("*.") else key
    if key.startswith("~"):
        return f"~{to_ascii(key[1:])}"
    return to_ascii(key.removeprefix("*"))
