"""Reading a watch list. An item is its one spelling, such as `.example.com` or `~example.com`."""

import re
from pathlib import Path

from ctingest import UsageError, read_text
from ctingest_certificates.patterns.names import to_ascii
from ctingest_certificates.patterns.pattern import key_of, lines_of, network_of
from ctingest_watch.rules.lookalikes import split_suffix

EVERYTHING, LOOKALIKE = ".", "~"
MAX_ITEMS, MAX_LOOKALIKES = 100_000, 1000

_NAME = re.compile(r"\.?(?:[a-z0-9_-]{1,63}\.)*[a-z0-9_-]{1,63}")
_FORMS = "write one on each line: example.com, .example.com, ~example.com or 192.0.2.0/24"


def read_watchlist(path: Path) -> frozenset[str]:
    items = set()
    for number, line in lines_of(read_text(path, "watch list")):
        try:
            items.add(_item_of(line))
        except UsageError as error:
            cause = f"line {number} of {path}: {error.cause}"
            raise UsageError(cause, remedy=error.remedy) from None
        if len(items) > MAX_ITEMS:
            raise UsageError(f"{path} has over {MAX_ITEMS:,} items", remedy="split it in two")
    if not items:
        raise UsageError(f"{path} has nothing to watch", remedy=_FORMS)
    if sum(item.startswith(LOOKALIKE) for item in items) > MAX_LOOKALIKES:
        raise UsageError(f"{path} has over {MAX_LOOKALIKES:,} lookalikes", remedy="split it in two")
    return frozenset(items)


def _item_of(line: str) -> str:
    error = UsageError(f"{line[:80]!r} is not a watch item", remedy=_FORMS)
    text, *others = line.removeprefix(LOOKALIKE).split() or [""]
    is_lookalike = line.startswith(LOOKALIKE)
    if not all(word.lower().startswith("valid_at:") for word in others):
        raise error
    if text == EVERYTHING and not is_lookalike:
        return text
    try:
        key = key_of(text)
    except UsageError:
        raise error from None
    if network := network_of(key):
        if is_lookalike:
            raise error
        return str(network if network.num_addresses > 1 else network.network_address)
    name = to_ascii(key[1:] if key.startswith("*.") else key)
    # No name ends in a number, so that is a mistyped address.
    if not _NAME.fullmatch(name) or name.rpartition(".")[2].isdigit():
        raise error
    if is_lookalike and not split_suffix(name)[0]:
        raise UsageError(f"{line[:80]!r} is not a domain", remedy="write it as in ~example.com")
    return LOOKALIKE + name.lstrip(".") if is_lookalike else name
