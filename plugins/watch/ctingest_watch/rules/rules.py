"""The watch list and what is expected, as their files are now."""

import logging
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import pyarrow as pa

from ctingest import UsageError, counted
from ctingest.jobs import Job
from ctingest_certificates.patterns.terms import Term
from ctingest_search.conditions import require
from ctingest_watch.certificate import COLUMNS, Certificate
from ctingest_watch.location import has_table
from ctingest_watch.rules.expected import Expected, files_in
from ctingest_watch.rules.matcher import EVERYTHING, UNPARSED, Matcher
from ctingest_watch.rules.unparsed import UnparsedRows
from ctingest_watch.rules.watchlist import Watchlist, read_watchlist

logger = logging.getLogger("ctingest.watch")

_ISSUER = ["issuer_aggregated"]
_VALIDITY = ["not_before", "not_after"]


class Rules:
    """Blocking code. It raises `UsageError` if the files are bad, or the table lacks a column."""

    def __init__(self, job: Job) -> None:
        self._job, settings = job, job.context.settings
        self.path = Path(os.path.expanduser(settings["watchlist"]))
        self._expected_paths = [Path(os.path.expanduser(text)) for text in settings["expect"]]
        self._unparsed = UnparsedRows(job.sink.columns.names, has_table(job))
        available = [name for name in COLUMNS if job.recipe_for(name)]
        self.columns = list(dict.fromkeys(available + self._unparsed.reread_columns))
        """Those that an alert is made from."""
        self.revision = 0
        """It grows each time that the files have been read again."""
        self.problem: str | None = None
        """Why a file as it is now is not in force."""
        self.removed: frozenset[str] = frozenset()
        """Items that have left the list, if only for a while. The checker clears it."""
        self.expects_renewals: bool = settings["expect-renewals"]
        self._stamps, self.watchlist = self._read_stamps(), Watchlist(())
        self._read_list()
        self._read_expected()
        if "as_der" not in self.columns:
            require(job, ["all_domains"], "noticing names that could not be read")
        needs = {"expect-renewals": _ISSUER, "warn-expiry": _VALIDITY, "report-every": _VALIDITY}
        self._require({f"--{flag}": names for flag, names in needs.items() if settings[flag]})

    @property
    def matcher(self) -> Matcher:
        return self.watchlist.matcher

    def reload(self) -> bool:
        """Read the files if they have changed, and return whether the list has."""
        if (stamps := self._read_stamps()) == self._stamps:
            return False
        self._stamps, before, problem = stamps, self.matcher, None
        for read in (self._read_expected, self._read_list):
            try:
                read()
            except UsageError as error:
                logger.warning("%s (the last good list stays in force)", error)
                problem = error.cause
        self.problem, self.revision = problem, self.revision + 1
        if self.matcher is not before:
            logger.info("%s has changed: watching %s", self.path, self.size)
        return self.matcher is not before

    @property
    def size(self) -> str:
        return counted(len(self.watchlist.items), "item")

    def terms_for(self, matcher: Matcher, *, is_own: bool = False) -> list[Term]:
        """A row that deserves an alert for some of the items matches one of these.

        With `is_own`, the rows come from our decoder, which marks any that lacks a name.
        """
        unparsed = replace(self._unparsed, are_stored=False) if is_own else self._unparsed
        is_needed = UNPARSED in matcher.items and EVERYTHING not in matcher.items
        return matcher.terms + (unparsed.terms if is_needed else [])

    def certificates_in(self, rows: pa.Table) -> Iterator[Certificate]:
        return self._unparsed.certificates_in(rows)

    def _read_list(self) -> None:
        watchlist, before = read_watchlist(self.path), self.matcher
        self._require({"issuer= in the watch list": _ISSUER if watchlist.issuers else []})
        if watchlist.matcher.items == before.items:
            watchlist.matcher = before
        else:
            self._require(watchlist.matcher.columns)
            _ = watchlist.matcher.terms  # built on this thread, as that can take a second
            self.removed |= before.items - watchlist.matcher.items
        self.watchlist = watchlist

    def _read_expected(self) -> None:
        context = self._job.context
        issuers = context.settings["expect-issuer"]
        expected = Expected.read(self._expected_paths, issuers, context.plugins)
        self._require(expected.columns)
        self.expected = expected

    def _require(self, columns: Mapping[str, Sequence[str]]) -> None:
        for feature, names in columns.items():
            require(self._job, names, feature)

    def _read_stamps(self) -> list[object]:
        stamps: list[object] = []
        for path in (self.path, *(f for each in self._expected_paths for f in files_in(each))):
            with suppress(OSError):
                found = os.stat(path)
                stamps.append((path, found.st_ino, found.st_size, found.st_ctime_ns))
        return stamps
