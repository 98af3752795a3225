"""Messages for the person at a page, who can pass no flag and knows no column.

Most errors come from code that the command line shares, and are worded for it.
"""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from ctingest import Error
from ctingest_serve.errors import Forbidden

_FLAG = re.compile(r"(?<![\w'*.-])--[a-z]")
_LACKING = re.compile(r".* needs (.*), which the table lacks")
_OWN_FIRST_WORDS = ("the", "there", "that", "too", "this", "no", "not", "cannot", "skipped")
_CONTENTS = {
    "all_domains": "names",
    "as_der": "whole certificates",
    "fingerprint": "fingerprints",
    "ip_addresses": "IP addresses",
    "issuer_aggregated": "issuers",
    "not_after": "expiry dates",
    "seen": "the times of logging",
    "serial_number": "serial numbers",
    "sha1": "fingerprints",
    "sha256": "fingerprints",
    "spki_sha256": "the hashes of keys",
    "tbs_sha256": "TBS hashes",
}


@dataclass(frozen=True)
class Explanation:
    cause: str
    for_visitor: str
    for_operator: str = ""


def explain(error: Error, public_text: Callable[[str], str]) -> Explanation:
    cause, remedy = public_text(error.cause), public_text(error.remedy)
    if lacking := _LACKING.fullmatch(cause):
        cause = f"this table does not store {contents_of(lacking[1].split(', '))}"
        return Explanation(cause, "search without that, or ask whoever runs this server")
    if isinstance(error, Forbidden):
        # It is met while setting up a proxy, by someone who needs the flag.
        return Explanation(cause, "", remedy)
    clauses = list(filter(None, map(without_flags, remedy.split("; "))))
    commands = [clause for clause in clauses if "`ctingest" in clause]
    advice = "; ".join(clause for clause in clauses if clause not in commands)
    if not clauses:
        advice = "try again later, or tell whoever runs this server"
    return Explanation(without_flags(cause) or "that did not work", advice, "; ".join(commands))


def contents_of(columns: Iterable[str]) -> str:
    """What those columns hold, in plain words."""
    known = dict.fromkeys(_CONTENTS[name] for name in columns if name in _CONTENTS)
    return " or ".join(known) or "what that takes"


def without_flags(text: str) -> str:
    """Without the clauses that name a flag."""
    kept = ", ".join(clause for clause in text.split(", ") if not _FLAG.search(clause))
    return kept.removeprefix("or ")


def sentence(text: str) -> str:
    """A name or a parameter at its start keeps its case."""
    is_own = text.partition(" ")[0] in _OWN_FIRST_WORDS
    return f"{text[:1].upper() if is_own else text[:1]}{text[1:]}."
