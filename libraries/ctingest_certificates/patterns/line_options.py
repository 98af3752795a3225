"""The options on a line of a watch list, as in `.corp.example issuer="Example CA"`."""

import re

from ctingest import UsageError

REMEDY = 'write it as in .example.com issuer="Example CA"'

_START = re.compile(r'(?<![^\s,;"])issuer ?= ?', re.I)
# A spreadsheet doubles the quotes, and an editor may curl them.
_VALUE = re.compile(
    r'["“”„]+(?P<double>[^"“”]*)["“”]+(?=[\s,;]|$)'
    r"|['‘](?P<single>.*?)['’]\"?(?=[\s,;]|$)"  # noqa: RUF001
    r"|(?P<bare>[^\s,;\"“”„'‘][^\s,;\"]*)\"?"  # noqa: RUF001
)
_COMMENT = re.compile(r"(^|\s)#")
_NEXT = re.compile(r"\s*(?:$|[,;\t#]|issuer ?=|valid_at:)", re.I)


def split_options(line: str) -> tuple[list[str], list[str]]:
    """The parts of a line before, between and after its options, and the issuers that they name."""
    kept, issuers, at = [], [], 0
    while (start := _START.search(line, at)) and not _COMMENT.search(line[at : start.start()]):
        kept.append(line[at : start.start()])
        if not (value := _VALUE.match(line, start.end())):
            raise UsageError("issuer= has no value, or its quotes are not closed", remedy=REMEDY)
        if not (issuer := (value["double"] or value["single"] or value["bare"] or "").strip()):
            raise UsageError("issuer= has no value", remedy=REMEDY)
        # The first word alone would silence more issuers than were meant.
        if not _NEXT.match(line, at := value.end()):
            raise UsageError(f"there is more text after issuer={value[0][:80]}", remedy=REMEDY)
        issuers.append(issuer)
    return [*kept, line[at:]], issuers
