"""The one reader of patterns, for `search`, `--match`, watch lists, the search box and the API.

Text has rows, a row has cells, and a cell has words. In a row that has a name, an address or a
hash, the other words are taken for a spreadsheet's other columns, and are skipped with a note.
In any other row of a list, so are symbols, and the cells that the header does not call names.
"""

import logging
import os
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from itertools import groupby
from pathlib import Path

from ctingest import UsageError, counted, read_text
from ctingest_certificates.patterns.keys import (
    EXCLUDE,
    FORMS,
    LABELLED_HASH,
    LOOKALIKE,
    MAX_LENGTH,
    check_length,
    hash_key,
    is_hash,
    keys_of,
    network_of,
)
from ctingest_certificates.patterns.line_options import REMEDY, split_options
from ctingest_certificates.patterns.names import to_unicode

logger = logging.getLogger("ctingest")

MAX_PATTERNS, MAX_WORDS = 100_000, 1_000_000
_MOST_BAD_LINES = 10_000
_EXAMPLES_SHOWN, _ERRORS_SHOWN = 5, 10
# How much of a list's start is searched for a header.
_HEADER_LINES, _HEADER_LINE_LENGTH = 10, 1000

_COMMA = re.compile(r"(?<!\\),")
_SEPARATOR = re.compile(r"(?<!\\)[,;\uff0c\uff1b\u3001]|\t|\s\|\s")
_BETWEEN_WORDS = re.compile(r"[\s,;]+")
_LONG_WORD = re.compile(rf"(?<![^\s,;])[^\s,;]{{{MAX_LENGTH + 1}}}")
_SPACE = re.compile(r"(?<!\\)\s+")
_COMMENT = re.compile(r"(^|(?<!\\)\s)#.*")
# In a spreadsheet, # is text: as in `#1,a.example` and `a.example,Ticket #12,b.example`.
_NUMBER_SIGN = re.compile(r"^#(?=\d+[,;\t])|(?<=[,;\t])([^#,;\t]*)#(?=[^\s#][^#]*[,;\t])")
# Markdown's fences and rules, and the line with which Excel names its separator.
_MARKUP = re.compile(r"```\w*|[-*=_]{3,}|sep=.?")
_EVERYTHING = re.compile(r"\.(?:\s+valid_at:\S*)?", re.I)  # as certspotter writes it
_BULLET = re.compile(r"^(?:[-*+•]|\d{1,4}[.)])\s+(?=\S)")
_DEFANGED_DOT = re.compile(r"\s?[\[({](?:\.|dot)[\])}]\s?", re.I)
_IPV4 = r"\b(?:\d{1,3}\.){3}\d{1,3}"
_ADDRESS = rf"(?:{_IPV4}|\b[0-9a-f]{{1,4}}(?::[0-9a-f]{{0,4}}){{2,7}})"
_SPACED_RANGE = re.compile(
    rf"({_ADDRESS}) ?(?:[-\u2013]|to) ?({_ADDRESS}|\d{{1,3}}(?=$|[,;\t]))", re.I
)
# `192.0.2.0 / 24`, or an address and its prefix length in two cells.
_SPACED_PREFIX = re.compile(
    rf"({_ADDRESS}) ?/ ?(\d{{1,3}})\b|({_IPV4}(?<=\.0))[,;\t]([12]\d|3[012]|[89])\b(?![.:/-])", re.I
)
_NETMASK = re.compile(rf"({_IPV4})[ \t]+(255(?:\.\d{{1,3}}){{3}})")
_SPACE_BESIDE_DOT = re.compile(
    r"(?<![^\s,;])[\w*][\w.*-]* \. ?[a-z]{2,}(?=$|[\s,;])|^[\w.*-]*\w\. [a-z]{2,}$"
)
_LABEL = re.compile(r"^(?:subject\s*=\s*)?/?(?:dns|ip(?: address)?|cn)\s*[:=]\s*", re.I)
_QUOTES = "\"'`“”‘’„‚«»‹›"  # noqa: RUF001
# A dot before a letter or a star, four numbers, a lookalike, an exclusion, or a glob.
# A date or an amount has none of these.
_HAS_NAME = re.compile(
    r"[.\u3002\uff0e](?:[^\W\d]|[*%?])|(?:\d+\.){3}\d|^[~!]|^[*%].*\w|[^\W\d][\w-]{,63}\*"
)
# Words that may be a common name, such as `Example Inc. Root CA`.
_PHRASE = re.compile(r"\w[\w .&'()-]{,511}")
_EMAIL_OR_TIME = re.compile(r"[^\\/@]+@[^/]+|\d\d:\d\d(:\d\d)?")
# A unit or a placeholder, such as `$`, `%` or `-`.
_SYMBOLS = re.compile(r"[^\w*.\\]+")
_QUOTED = re.compile(r'"[^"]*"')
_OPTION = re.compile(r"(?<= )(?:[a-z][\w-]{0,30}(?= ?=)|issuers?(?=[: ]|$))", re.I)
_HEADING = re.compile(
    r"(?:\w+[ _])?(?:domain|name|host|hostname|fqdn|url|address|ip|asset|identifier|target|scope"
    r"|site|pattern|item)s?",
    re.I,
)


@dataclass
class Reading:
    keys: list[str] = field(default_factory=list)
    skipped: list[str] = field(default_factory=list)
    """The words beside them that were not taken for patterns."""
    issuers: list[tuple[str, str]] = field(default_factory=list)
    """From a watch list's options: a key, and an issuer that is expected for it."""

    @property
    def note(self) -> str | None:
        """What to tell the writer about those."""
        if not (words := list(dict.fromkeys(self.skipped))):
            return None
        shown = ", ".join(repr(word[:40]) for word in words[:_EXAMPLES_SHOWN])
        more = f" and {len(words) - _EXAMPLES_SHOWN:,} more" if words[_EXAMPLES_SHOWN:] else ""
        return f"skipped what is no name, address or hash: {shown}{more}"

    def add(self, other: "Reading") -> None:
        self.keys += other.keys
        self.skipped += other.skipped
        self.issuers += other.issuers
        if len(self.keys) > MAX_PATTERNS:
            cause = f"there are over {MAX_PATTERNS:,} patterns"
            raise UsageError(cause, remedy="split them between several lists")


def read_patterns(text: str) -> list[str]:
    """As on the command line: `@FILE` and `-` name lists, and what is skipped is a warning."""
    found = Reading()
    is_one_file = text.startswith("@") and os.path.isfile(os.path.expanduser(text[1:]))
    for part in [text] if is_one_file else _parts(text):
        if part == "-" or part.startswith("@"):
            path = None if part == "-" else Path(part[1:])
            found.add(read_list(read_text(path, "pattern list"), str(path or "standard input")))
        else:
            found.add(read_typed(part))
    if found.note:
        logger.warning("%s", found.note)
    return found.keys


def read_typed(text: str) -> Reading:
    """Patterns between commas or on lines of their own. It never opens a file."""
    found = Reading()
    for part in _parts(text):
        for line in filter(str.strip, part.splitlines()):
            found.add(row := _read_row(line))
            if row.skipped and _PHRASE.fullmatch(line.strip()):
                found.keys.append(to_unicode(line.strip()))  # it may be a common name
    if not found.keys:
        raise UsageError(f"{text[:80]!r} is not a pattern", remedy=FORMS)
    return found


def read_list(
    text: str, name: str, convert: Callable[[str], str] = str, *, is_watchlist: bool = False
) -> Reading:
    """A file's text. `convert` may change or refuse each key. One error names all the bad lines.

    In a watch list, a hash beside a name is one of the other columns, and options are checked.
    """
    if len(_BETWEEN_WORDS.split(text, MAX_WORDS)) > MAX_WORDS:
        raise UsageError(f"{name} has over {MAX_WORDS:,} words", remedy="check that it is a list")
    found, (written, issuers, errors) = Reading(), _split_lines(text)
    lines = [(n, _without_comment(line)) for n, line in written.items()]
    lines = [(n, line) for n, line in lines if _cells(line) and not _MARKUP.fullmatch(line)]
    header = _count_header_lines([line for _, line in lines[:_HEADER_LINES]])
    found.skipped += [cell for _, line in lines[:header] for cell in _cells(line)]
    headings = _columns(written[lines[header - 1][0]]) if header else []
    for number, line in lines[header:]:
        try:
            choose = partial(_bare_names, written[number], headings)
            if is_watchlist:
                _refuse_unknown_options(line)
            row = _read_row("*" if _EVERYTHING.fullmatch(line) else line, not is_watchlist, choose)
            row.keys = list(map(convert, row.keys))
            row.issuers = _paired(row.keys, issuers[number])
        except UsageError as error:
            errors[number] = error.with_traceback(None)
            if len(errors) > _MOST_BAD_LINES:
                cause = f"{name} has over {_MOST_BAD_LINES:,} bad lines, from line {min(errors)} on"
                raise UsageError(cause, remedy="check that it is a list") from None
        else:
            found.add(row)
    if lines and lines[0][0] in errors and len(_cells(lines[0][1])) > 1:
        errors[lines[0][0]].remedy += ", or put # before a heading"
    if errors:
        raise _one_error(name, dict(sorted(errors.items())))
    if not found.keys:
        raise EmptyList(f"{name} has no pattern", remedy="write one on each line")
    return found


class EmptyList(UsageError):
    pass


def _split_lines(text: str) -> tuple[dict[int, str], dict[int, list[str]], dict[int, UsageError]]:
    """By the number of each line: its text without options, its issuers, and any error."""
    lines, issuers, errors = {}, {}, {}
    for number, line in enumerate(text.split("\n"), 1):
        try:
            lines[number], issuers[number] = _split_line(line) if "=" in line else (line, [])
        except UsageError as error:
            errors[number] = error.with_traceback(None)
    return lines, issuers, errors


def _split_line(line: str) -> tuple[str, list[str]]:
    (before, *others), issuers = split_options(line)
    rest = "".join(others)
    if issuers and not _cells(before):
        raise UsageError("issuer= follows no item", remedy=REMEDY)
    # An issuer would otherwise silence an item that it was not meant for.
    if item := next(filter(_is_item, _BETWEEN_WORDS.split(_without_comment(rest))), None):
        raise UsageError(f"{item[:80]!r} comes after issuer=", remedy="give it a line of its own")
    return before + rest, issuers


def _refuse_unknown_options(line: str) -> None:
    for cell in _cells(line) if " " in line else ():
        option = _OPTION.search(cell)
        if option and not LABELLED_HASH.match(cell, option.start()):
            before = cell[: option.start()].split()
            if any(word == "." or _is_item(word) for word in before):
                raise UsageError(f"{cell[option.start() :][:80]!r} is no option", remedy=REMEDY)


def _paired(keys: list[str], issuers: list[str]) -> list[tuple[str, str]]:
    own = [key for key in keys if not key.startswith((LOOKALIKE, EXCLUDE))]
    if issuers and not own:
        cause = "issuer= has no item that it applies to, since a lookalike is never expected"
        raise UsageError(
            cause if keys[:1] and keys[0][0] == LOOKALIKE else "issuer= follows no item",
            remedy=REMEDY,
        )
    return [(key, issuer) for key in own for issuer in issuers]


def _parts(text: str) -> list[str]:
    return list(filter(None, map(str.strip, _COMMA.split(text)))) or [text]


def _without_comment(line: str) -> str:
    is_commented_out = line.lstrip().startswith("#") and not _NUMBER_SIGN.match(line)
    return "" if is_commented_out else _COMMENT.sub("", _NUMBER_SIGN.sub(r"\1", line)).strip()


def _cells(line: str) -> list[str]:
    line = _DEFANGED_DOT.sub(".", _BULLET.sub("", line.strip())).replace("[:]", ":")
    line = _NETMASK.sub(r"\1/\2", _SPACED_RANGE.sub(r"\1-\2", line))
    line = _SPACED_PREFIX.sub(r"\1\3/\2\4", line)
    cells = (cell.strip().strip(_QUOTES).strip() for cell in _SEPARATOR.split(line))
    return [_LABEL.sub("", cell) for cell in cells if cell.strip("[]")]


def _count_header_lines(lines: list[str]) -> int:
    """A header names a column such as "Domain", and may have a title above it."""
    for count, cells in enumerate((_cells(line[:_HEADER_LINE_LENGTH]) for line in lines), 1):
        if any(_HAS_NAME.search(cell) or is_hash(cell) or network_of(cell) for cell in cells):
            break
        # Alone on its line, a word such as `namecheap` is more likely a brand.
        if any(map(_HEADING.search if cells[1:] else _HEADING.fullmatch, cells)):
            return count
    return 0


def _columns(line: str) -> list[str]:
    """Unlike `_cells`, it keeps each cell at its position."""
    return _SEPARATOR.split(_QUOTED.sub(lambda cell: _SEPARATOR.sub(" ", cell[0]), line))


def _bare_names(line: str, headings: list[str], words: list[str]) -> set[str]:
    """The words that count in a list's row with no item, which may be a row of units or totals."""
    columns = _columns(line)
    if len(columns) == 1 and words == ["%"]:
        return {"%"}
    names = {word for word in words if not _SYMBOLS.fullmatch(word)}
    if len(headings) > 1 and len(columns) > 1:
        pairs = zip(headings, columns, strict=False)
        named = ",".join(column for heading, column in pairs if _HEADING.search(heading))
        names &= {word for cell in _cells(_without_comment(named)) for word in _words(cell)}
    return names


def _read_row(
    line: str, takes_hashes: bool = True, choose_bare: Callable[[list[str]], set[str]] = set
) -> Reading:
    """If the row has no item, `choose_bare` says which of its words are names."""
    if long := _LONG_WORD.search(line):
        check_length(long[0])
    if spaced := _SPACE_BESIDE_DOT.search(line.strip()):  # `example .com` would be all of .com
        remedy = "write it without, or with a comma between two names"
        raise UsageError(f"{spaced[0][:80]!r} has a space beside its dot", remedy=remedy)
    words = [word for cell in _cells(line) for word in _words(cell)]
    items = {word for word in set(words) if _is_item(word) and (takes_hashes or not hash_key(word))}
    items = items or choose_bare(words)
    found = Reading()
    for word in words:
        if word in items:
            found.add(Reading(keys_of(word)))
        elif not word.lower().startswith("valid_at:"):  # certspotter's; here an item always applies
            found.skipped.append(word)
    return found


def _words(cell: str) -> Iterator[str]:
    """A cell with no name in it stays whole, since a common name or a hash can have spaces."""
    words = [_unwrapped(word) for word in _SPACE.split(re.sub(r"^([~!]|\*\.)\s+", r"\1", cell))]
    is_one = LABELLED_HASH.fullmatch(cell) or re.fullmatch(r"\*[^.*][^*]*\*", cell)
    is_phrase = len(words) > 1 and (is_one or not any(map(_is_item, words)))
    yield from [cell] if is_phrase else filter(None, words)


def _unwrapped(word: str) -> str:
    """Without the quotes, brackets and bold of prose, of Markdown or of a JSON array."""
    if re.search(r"\[[0-9A-Fa-f:.]+\]", word):
        return word
    word = re.sub(r"^\*\*(.+)\*\*$", r"\1", word)
    return word.lstrip(f"{_QUOTES}[<(•").rstrip(f"{_QUOTES}]>)")


def _is_item(word: str) -> bool:
    """Whether it is meant as a pattern, even among other words. It may still be a bad one."""
    if word.isalpha():
        return is_hash(word)
    if _EMAIL_OR_TIME.fullmatch(word):
        return False
    return bool(_HAS_NAME.search(word) or network_of(word)) or is_hash(hash_key(word) or "")


def _one_error(name: str, errors: dict[int, UsageError]) -> UsageError:
    (number, first), *others = errors.items()
    if not others:
        return UsageError(f"line {number} of {name}: {first.cause}", remedy=first.remedy)
    numbers = list(errors)
    parts = [f"line {n}: {errors[n].cause} ({errors[n].remedy})" for n in numbers[:_ERRORS_SHOWN]]
    runs = groupby(enumerate(numbers[_ERRORS_SHOWN:]), lambda each: each[1] - each[0])
    spans = [[n for _, n in run] for _, run in runs]
    if spans:
        ranges = (f"{span[0]}-{span[-1]}" if span[1:] else str(span[0]) for span in spans)
        parts.append(f"and lines {', '.join(ranges)}")
    cause = f"{name} has {counted(len(errors), 'bad line')}: {'; '.join(parts)}"
    return UsageError(cause, remedy="correct or remove them")
