"""Log entries and tables that are made once in a process, and copied for each test."""

import copy
import shutil
import tempfile
from contextlib import ExitStack, chdir
from functools import cache

from ctingest import Client
from ctingest_demo.certificates import make_entries
from ctingest_demo.log import LoopbackLog

AUTHORITIES = 6
"""Each command fetches and parses each issuer. These few CAs have every kind of key and chain."""

_entries = cache(make_entries)


def made_up(count, *, tiled=False, first=0, seed=0):
    """Made-up entries, as a list that the caller may change."""
    return list(_entries(count, tiled=tiled, first=first, seed=seed, authorities=AUTHORITIES))


def new_log(entries, *, tiled=False, first=0, seed=0, **options):
    """A log of some entries, or of that many made-up ones."""
    if isinstance(entries, int):
        entries = made_up(entries, tiled=tiled, first=first, seed=seed)
    return LoopbackLog(entries, tiled=tiled, first=first, **options)


def store_spans(log, table, *spans):
    """As the fixture `fill`, for a function that builds shared tables."""
    for start, stop in spans:
        Client().run(log=log.url, from_=start, to=stop, table=table)


class SharedTables:
    """A table names its logs by their URLs, so their servers run until this is closed."""

    def __init__(self, folder):
        self._folder, self._servers, self._built = folder, ExitStack(), {}

    def copy(self, build, *arguments):
        """Copy into the working folder the files that `build(serve, *arguments)` writes in its own.

        `build` returns a log that it started with `serve`, or a tuple of them. The caller gets
        copies, which answer at the same URLs, have had no request, and may be changed.
        Only the arguments may affect what is built, and it must not depend on its own path.
        """
        key = build.__code__, repr(arguments)
        folder, logs = self._built.get(key, (None, ()))
        if folder is None or any(log.server.closed for log in _each(logs)):
            with chdir(folder := tempfile.mkdtemp(dir=self._folder)):
                logs = build(self._serve, *arguments)
            self._built[key] = folder, logs
        shutil.copytree(folder, ".", dirs_exist_ok=True)
        return tuple(map(_take_over, logs)) if isinstance(logs, tuple) else _take_over(logs)

    def close(self):
        self._servers.close()

    def _serve(self, entries, **options):
        return self._servers.enter_context(new_log(entries, **options))


def _each(logs):
    return logs if isinstance(logs, tuple) else (logs,)


def _take_over(original):
    log = copy.copy(original)
    log.entries, log.requests = list(original.entries), []
    vars(log).pop("tree", None)
    log.server.answer = log.answer
    return log
