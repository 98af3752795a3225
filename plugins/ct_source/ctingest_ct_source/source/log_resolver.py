"""Resolving `--log` and `--logs` to URLs, and finding each log's name and key."""

import logging
from collections.abc import Sequence
from urllib.parse import urlsplit

import trio

from ctingest import Error, Settings, UsageError
from ctingest_ct_source.loglists import load
from ctingest_ct_source.loglists.parse import LogListEntry, choose
from ctingest_ct_source.model.log import Log, is_loopback, log_url
from ctingest_ct_source.protocols.archive import Archive, archive_path

logger = logging.getLogger("ctingest.ct")


class LogResolver:
    def __init__(self, settings: Settings, get: load.Get) -> None:
        self.archives: dict[str, Archive] = {}
        self._settings, self._get = settings, get
        self._archived: dict[str, Log] = {}
        self._listed: list[LogListEntry] | None = None
        self._loading = trio.Lock()

    async def listed(self) -> list[LogListEntry]:
        async with self._loading:
            if self._listed is None:
                self._listed = await load.load_list(self._settings["log-list"], self._get)
        return self._listed

    async def select(self, texts: Sequence[str]) -> list[str]:
        """The logs of `--log` and `--logs`."""
        patterns = self._settings["logs"]
        if self._listed is not None:  # a follower asks again, to find new logs
            self._listed = await load.load_list(self._settings["log-list"], self._get, refresh=True)
        urls = [each.log.url for each in choose(await self.listed(), patterns)] if patterns else []
        listed = await self._listed_if_available() if self._settings["log-list"] else []
        # People know many static logs by the URL that certificates are submitted to.
        monitoring = {each.submission_url: each.log.url for each in listed}
        for text in texts:
            if path := archive_path(text):
                urls.append(self._add(Archive(path, self._settings["max-reply"] << 20), monitoring))
            else:
                urls.append(monitoring.get(log_url(text), log_url(text)))
        return urls

    async def describe(self, url: str, stored: Log | None) -> Log | None:
        """From the named list, else the archive, else the table, else the default list."""
        known = [self._archived.get(url), stored]
        has_key = any(log and log.key for log in known)
        is_local = url in self.archives or is_loopback(urlsplit(url).hostname or "")
        if self._settings["log-list"] or self._listed or not (has_key or is_local):
            listed = await self._listed_if_available()
            known = [*(each.log for each in listed if each.log.url == url), *known]
        found = [log for log in known if log]
        return next((log for log in found if log.key), found[0] if found else None)

    def latest_listing(self, url: str) -> Log | None:
        """The log in the list, if a list has been loaded."""
        return next((each.log for each in self._listed or () if each.log.url == url), None)

    def has_left(self, url: str) -> bool:
        """Whether the list, if `--logs` has loaded one, no longer has the log as active."""
        is_active = any(each.active and each.log.url == url for each in self._listed or ())
        return bool(self._settings["logs"] and self._listed) and not is_active

    def closed_at(self, url: str) -> float | None:
        """When the log closed, if a list that says so has been loaded."""
        return next((each.closed_at for each in self._listed or () if each.log.url == url), None)

    def close(self) -> None:
        for archive in self.archives.values():
            archive.close()

    async def _listed_if_available(self) -> list[LogListEntry]:
        try:
            return await self.listed()
        except UsageError:
            raise
        except Error as error:
            logger.warning("%s", error)
            self._listed = []
            return []

    def _add(self, archive: Archive, monitoring: dict[str, str]) -> str:
        log = archive.listing().log
        url = monitoring.get(log.url, log.url)
        if url in self.archives and self.archives[url].path != archive.path:
            raise UsageError(
                f"{self.archives[url].path} and {archive.path} are of one log",
                remedy="put the zips in one folder, and give --log that",
            )
        if self.archives.setdefault(url, archive) is not archive:
            archive.close()
        self._archived[url] = log
        return url
