"""The watch list and what is expected, as their files are now."""

import logging
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import pyarrow as pa

from ctingest import UsageError, counted
from ctingest.jobs import Job
from ctingest_search.seam import require
from ctingest_watch.alert import COLUMNS, Alert, about_certificate, certificates_in
from ctingest_watch.rules.expected import Expected, files_in
from ctingest_watch.rules.matcher import UNPARSED, Matcher
from ctingest_watch.rules.watchlist import read_watchlist

logger = logging.getLogger("ctingest.watch")


class Rules:
    """Blocking code. It raises `UsageError` if the files are bad, or the table lacks a column."""

    def __init__(self, job: Job) -> None:
        self._job, settings = job, job.context.settings
        self._path = Path(os.path.expanduser(settings["watchlist"]))
        self._expected_paths = [Path(os.path.expanduser(text)) for text in settings["expect"]]
        self.columns = [name for name in COLUMNS if job.recipe_for(name)]
        """Those that an alert is made from."""
        self.problem: str | None = None
        """Why a file as it is now is not in force."""
        self.removed: frozenset[str] = frozenset()
        """Items that have left the list, if only for a while. The checker clears it."""
        self._stamps, self.matcher = self._read_stamps(), Matcher(())
        self._read_list()
        self._read_expected()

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
        self.problem = problem
        if self.matcher is not before:
            logger.info("%s has changed: watching %s", self._path, self.size)
        return self.matcher is not before

    @property
    def size(self) -> str:
        return counted(len(self.matcher.items - {UNPARSED}), "item")

    def alerts_for(self, rows: pa.Table) -> Iterator[Alert]:
        """Those that are expected have `silenced_by`."""
        matcher, expected = self.matcher, self._expected
        for certificate in certificates_in(rows):
            matches = matcher.matches(certificate)
            silenced = expected.by_hash(certificate)
            if matches and not silenced and (issuer := expected.by_issuer(certificate)):
                lookalikes = [match for match in matches if match.rule]
                matches, silenced = (lookalikes, None) if lookalikes else (matches, issuer)
            if certificate.is_unparsed:
                yield about_certificate(certificate, matches, None)
            elif matches:
                yield about_certificate(certificate, matches, silenced)

    def _read_list(self) -> None:
        items = read_watchlist(self._path) | ({UNPARSED} if "not_after" in self.columns else set())
        if items != self.matcher.items:
            self._require((matcher := Matcher(items)).columns)
            _ = matcher.terms  # built on this thread, as that can take a second
            self.removed |= self.matcher.items - items
            self.matcher = matcher

    def _read_expected(self) -> None:
        context = self._job.context
        issuers = context.settings["expect-issuer"]
        expected = Expected.read(self._expected_paths, issuers, context.plugins)
        self._require(expected.columns)
        self._expected = expected

    def _require(self, columns: Mapping[str, Sequence[str]]) -> None:
        for feature, names in columns.items():
            require(self._job, names, feature)

    def _read_stamps(self) -> list[object]:
        stamps: list[object] = []
        for path in (self._path, *(f for each in self._expected_paths for f in files_in(each))):
            with suppress(OSError):
                found = os.stat(path)
                stamps.append((path, found.st_ino, found.st_size, found.st_ctime_ns))
        return stamps
