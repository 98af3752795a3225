"""The report for people: the logs, the estimate, and last the checks that have failed."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence

from ctingest._base.text import byte_size, columns, counted, period_text, wrap
from ctingest._contracts.consumer import Check
from ctingest._ingest.estimate.estimate import Estimate, duration_text, rounded
from ctingest.results import DiskChoice, DoctorResult, LogEstimate

# When the network is down, every log fails alike.
_MOST_FAILURES_OF_A_KIND = 5
_INDENT = " " * 6
# A command in backticks stays on one line, so that it can be copied.
_WORD = re.compile(r"(?:`[^`]*`|\S)+")


def lines(result: DoctorResult, estimate: Estimate | None) -> Iterator[str]:
    if result.logs:
        yield from _logs(result.logs)
        yield ""
    if estimate:
        for sentence in estimate.sentences():
            yield from wrap(f"{sentence}.".split())
        yield ""
    if result.choices and result.entries_per_day:
        yield from _choices(result.choices)
        yield ""
    yield from _checks(result.checks)


def _logs(logs: Sequence[LogEstimate]) -> Iterator[str]:
    """The URL comes last, since it may be long."""
    has_rows = any(log.stored or log.lag is not None for log in logs)
    rows = [["a day", *(["stored", "missing", "lag"] if has_rows else []), "log"]]
    for log in sorted(logs, key=lambda log: (bool(log.error), -(log.entries_per_day or 0))):
        rate = None if log.entries_per_day is None else rounded(log.entries_per_day)
        counts = map(_number, [log.stored, log.missing, log.lag] if has_rows else [])
        rows.append(["failed" if log.error else _number(rate), *counts, log.source_url])
    rows[0][0] = "entries a day"
    widths = [max(map(len, cells)) for cells in zip(*rows, strict=True)]
    for *numbers, url in rows:
        yield "  ".join([*map(str.rjust, numbers, widths), url])


def _number(value: int | None) -> str:
    return "-" if value is None else f"{value:,}"


def _choices(choices: Sequence[DiskChoice]) -> Iterator[str]:
    rows = [["--columns", "stored a day", "the disk lasts", "longest --keep that fits"]]
    for number, choice in enumerate(choices):
        days, keep = choice.days_until_full, choice.longest_keep
        rows.append(
            [
                f"{choice.columns or 'yours'}{' (chosen)' * (number == 0)}",
                byte_size(choice.bytes_per_day),
                "for good" if days is None else duration_text(days),
                "none" if keep is None else period_text(keep),
            ]
        )
    return columns(rows)


def _checks(checks: Sequence[Check]) -> Iterator[str]:
    failures = Counter[str]()
    for check in sorted(checks, key=lambda check: not check.ok):
        failures[check.name] += not check.ok
        if failures[check.name] <= _MOST_FAILURES_OF_A_KIND:
            yield from _paragraph("ok" if check.ok else "FAIL", f"{check.name}: {check.detail}")
            if check.remedy:
                yield from _paragraph("", f"remedy: {check.remedy}")
    for name, count in failures.items():
        if (more := count - _MOST_FAILURES_OF_A_KIND) > 0:
            yield from _paragraph("FAIL", f"{name}: {counted(more, 'more', 'more')}; see --json")


def _paragraph(mark: str, text: str) -> Iterator[str]:
    for number, line in enumerate(wrap(_WORD.findall(text), indent=_INDENT)):
        yield ("" if number else mark).ljust(len(_INDENT)) + line.lstrip()
