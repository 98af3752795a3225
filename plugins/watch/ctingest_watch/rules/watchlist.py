"""Reading a watch list. An item is its one spelling, such as `.example.com` or `~example.com`."""

import logging
from pathlib import Path

from ctingest import UsageError, read_text
from ctingest_certificates.patterns.keys import is_bare_word, is_hash, network_of
from ctingest_certificates.patterns.name_patterns import is_glob
from ctingest_certificates.patterns.names import to_ascii
from ctingest_certificates.patterns.pattern import check_limits
from ctingest_certificates.patterns.reader import EmptyList, read_list

logger = logging.getLogger("ctingest.watch")

EVERYTHING = "."

_FORMS = "write one on each line: example.com, .example.com, ~example.com or 192.0.2.0/24"


def read_watchlist(path: Path) -> frozenset[str]:
    try:
        found = read_list(read_text(path, "watch list"), str(path), _item_of, takes_hashes=False)
    except EmptyList:
        raise UsageError(f"{path} has nothing to watch", remedy=_FORMS) from None
    check_limits(items := frozenset(found.keys))
    if found.note:
        logger.warning("%s: %s", path, found.note)
    return items


def _item_of(key: str) -> str:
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
