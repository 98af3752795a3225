"""Formatting text for people: numbers, tables and suggestions."""

import csv
import difflib
import io
import re
import shutil
from collections.abc import Iterable, Iterator, Sequence

_GAP = "  "
_NARROWEST_WRAPPED_COLUMN = 24
_SIMILARITY = 0.75


def printable(text: str) -> str:
    """The text on one line, with control characters escaped so that a terminal only shows them."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def counted(number: int, one: str = "entry", many: str = "") -> str:
    """A number with its noun: `1 entry`, `2,000 entries`, `3 keys`. `many` overrides the plural."""
    plural = many or re.sub("(?<=[^aeiou])y$", "ie", one) + "s"
    return f"{number:,} {one if number == 1 else plural}"


def byte_size(size: float) -> str:
    """In decimal units, such as `1.5 GB`."""
    power = min((len(str(int(size))) - 1) // 3, 5)
    number, unit = size / 1000**power, ("B", "kB", "MB", "GB", "TB", "PB")[power]
    return f"{number:.{1 if power and number < 10 else 0}f} {unit}"


def period_text(seconds: float) -> str:
    """As `--keep` takes it, such as `90d`."""
    unit, length = next(
        ((u, n) for u, n in (("d", 86_400), ("h", 3600)) if seconds % n == 0), ("s", 1)
    )
    return f"{seconds / length:.12g}{unit}"


def csv_line(cells: Iterable[object]) -> str:
    """One line of CSV. Text that a spreadsheet would run as a formula gets a `'` before it."""

    def escaped(cell: object) -> object:
        is_formula = isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@"))
        return f"'{cell}" if is_formula else cell

    csv.writer(line := io.StringIO(), lineterminator="").writerow(map(escaped, cells))
    return line.getvalue()


def terminal_width() -> int:
    return shutil.get_terminal_size().columns


def wrap(words: Iterable[str], indent: str = "", width: int | None = None) -> Iterator[str]:
    """Indented lines of whole words, by default as wide as the terminal.

    A word may contain spaces, and is never split. If it only fits without the indent, it gets none.
    """
    width, line = width or terminal_width(), ""
    for word in map(printable, words):
        if line and len(line) + 1 + len(word) <= width:
            line += f" {word}"
            continue
        if line:
            yield line
        line = indent + word if len(indent + word) <= width else word
    if line:
        yield line


def columns(rows: Sequence[Sequence[str]], *, fit: bool = False) -> Iterator[str]:
    """The lines of a table with aligned cells.

    With `fit`, the table fits the terminal: the last column is wrapped at spaces, and columns
    that still do not fit continue on indented lines. No other cell is split.
    """
    widths = [max(map(len, cells)) for cells in zip(*rows, strict=True)]
    limit = terminal_width() if fit else sum(widths) + len(_GAP) * len(widths)
    groups = _group_columns(widths, limit)
    for row in rows:
        for group in groups:
            *leading, last = group
            prefix = _GAP if group[0] else ""
            prefix += "".join(row[column].ljust(widths[column]) + _GAP for column in leading)
            line = (prefix + row[last]).rstrip()
            if len(line) <= limit or last < len(widths) - 1:
                yield line
            else:
                first, *rest = wrap(row[last].split(" "), width=max(limit - len(prefix), 1))
                yield prefix + first
                yield from (" " * len(prefix) + part for part in rest)


def _group_columns(widths: Sequence[int], limit: int) -> list[list[int]]:
    """The columns that share each line of a row."""
    groups: list[list[int]] = []
    used = 0
    for column, width in enumerate(widths):
        is_last = column == len(widths) - 1
        needed = len(_GAP) + (min(width, _NARROWEST_WRAPPED_COLUMN) if is_last else width)
        if groups and used + needed <= limit:
            groups[-1].append(column)
            used += needed
        else:
            used = needed if groups else width
            groups.append([column])
    return groups


def suggest(word: str, known: Iterable[str], otherwise: str = "") -> str:
    """A remedy for an unknown word: the close match if there is one, else the choices."""
    choices = {choice.lstrip("-"): choice for choice in sorted(known)}
    bare = word.lstrip("-").lower()
    close = difflib.get_close_matches(bare, choices, n=1, cutoff=_SIMILARITY)
    # Two swapped letters make a short word score low.
    close += [choice for choice in choices if sorted(choice) == sorted(bare)]
    if close:
        return f"did you mean {choices[close[0]]}?"
    return otherwise or f"choose from {', '.join(choices.values())}"
