"""The watch list and what is expected, as their files are now."""

import logging
import os
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import pyarrow as pa

from ctingest import UsageError, counted
from ctingest.jobs import Job
from ctingest_certificates.patterns.terms import Term
from ctingest_search.conditions import require
from ctingest_watch.alert import (
    COLUMNS,
    Alert,
    Certificate,
    Match,
    about_certificate,
    certificate_of,
)
from ctingest_watch.location import SCHEME
from ctingest_watch.rules.expected import Expected, files_in
from ctingest_watch.rules.matcher import UNPARSED, Matcher
from ctingest_watch.rules.unparsed import UnparsedRows
from ctingest_watch.rules.watchlist import EVERYTHING, read_watchlist

logger = logging.getLogger("ctingest.watch")


class Rules:
    """Blocking code. It raises `UsageError` if the files are bad, or the table lacks a column."""

    def __init__(self, job: Job) -> None:
        self._job, settings = job, job.context.settings
        self.path = Path(os.path.expanduser(settings["watchlist"]))
        self._expected_paths = [Path(os.path.expanduser(text)) for text in settings["expect"]]
        self._unparsed = UnparsedRows(job.sink.columns.names, not job.sink.url.startswith(SCHEME))
        available = [name for name in COLUMNS if job.recipe_for(name)]
        self.columns = list(dict.fromkeys(available + self._unparsed.reread_columns))
        """Those that an alert is made from."""
        self.revision = 0
        """It grows each time that the files have been read again."""
        self.problem: str | None = None
        """Why a file as it is now is not in force."""
        self.removed: frozenset[str] = frozenset()
        """Items that have left the list, if only for a while. The checker clears it."""
        self._stamps, self.matcher = self._read_stamps(), Matcher(())
        self._read_list()
        self._read_expected()
        if "as_der" not in self.columns:
            require(job, ["all_domains"], "noticing names that could not be read")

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
        return counted(len(self.matcher.items - {UNPARSED}), "item")

    def terms_for(self, matcher: Matcher, *, is_own: bool = False) -> list[Term]:
        """A row that deserves an alert for some of the items matches one of these.

        With `is_own`, the rows come from our decoder, which marks any that lacks a name.
        """
        unparsed = replace(self._unparsed, are_stored=False) if is_own else self._unparsed
        is_needed = UNPARSED in matcher.items and EVERYTHING not in matcher.items
        return matcher.terms + (unparsed.terms if is_needed else [])

    def alerts_for(self, rows: pa.Table) -> Iterator[Alert]:
        """Those that are expected have `silenced_by`."""
        for certificate in self._unparsed.certificates_in(rows):
            matches, silenced = self._judge(certificate)
            if matches or certificate.is_unparsed:
                yield about_certificate(certificate, matches, silenced)

    def no_longer_expected(self, silenced: Iterable[Alert]) -> Iterator[Alert]:
        """The alerts that are now due for certificates that were silenced, and are unexpired."""
        for alert in silenced:
            certificate = certificate_of(alert)
            if certificate.not_after is None or certificate.not_after >= time.time():
                matches, is_expected = self._judge(certificate)
                if matches and not is_expected:
                    yield about_certificate(certificate, matches, None).with_id(alert.id)

    def _judge(self, certificate: Certificate) -> tuple[list[Match], str | None]:
        """What it matches, and why it is expected, if it is."""
        matches, expected = self.matcher.matches(certificate), self._expected
        if certificate.is_unparsed:
            return matches, None
        silenced = expected.by_hash(certificate)
        if matches and not silenced and (issuer := expected.by_issuer(certificate)):
            lookalikes = [match for match in matches if match.rule]
            return (lookalikes, None) if lookalikes else (matches, issuer)
        return matches, silenced

    def _read_list(self) -> None:
        items = read_watchlist(self.path) | {UNPARSED}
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
        for path in (self.path, *(f for each in self._expected_paths for f in files_in(each))):
            with suppress(OSError):
                found = os.stat(path)
                stamps.append((path, found.st_ino, found.st_size, found.st_ctime_ns))
        return stamps
