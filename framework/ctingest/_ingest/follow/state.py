"""A follower's state files: the one in the table, and `--state-file`.

All of it is blocking code. Losing these files loses no row.
"""

import json
import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from ctingest import disk
from ctingest._base.console import logger
from ctingest._base.errors import Error, UsageError
from ctingest._ingest.job import Job
from ctingest._ingest.plan.state_file import (
    State,
    TruncatedState,
    parse_state,
    read_state,
    updated,
)
from ctingest.notes.following import state_name

LogValues = Mapping[str, Mapping[str, int]]


class FollowerState:
    def __init__(self, job: Job) -> None:
        self._metadata, self._log_url, settings = job.notes, job.log_url, job.context.settings
        self.name = state_name(settings["log"], job.choices)
        named = settings["state-file"]
        self._path = Path(os.path.realpath(os.path.expanduser(named))) if named else None
        self._document: dict[str, Any] = {}
        self.resume_at: dict[str, int] = {}
        """The indexes in `--state-file`, which another service may have written."""
        self.earlier: State | None = None
        """What this follower had written in the table when it last stopped."""

    def load(self) -> None:
        """Read `--state-file`, and the state file in the table."""
        if self._path and os.path.lexists(self._path):
            try:
                state = read_state(self._path, self._log_url)
                self._document, self.resume_at = state.document, state.current_index
            except TruncatedState as error:
                self._rename_damaged(self._path, error)
        for data in self._metadata.read(self.name).values():
            with suppress(UsageError):  # it is about to be written again
                self.earlier = parse_state(data.decode(errors="replace"), Path(self.name), str)

    def inspect(self) -> None:
        """Like `load` and `check_writable` for `--state-file`, but it changes nothing."""
        if self._path:
            # It is replaced by a new file, so its own permissions do not matter.
            disk.check_writable(self._path.with_name(".new"), "give --state-file a writable path")
            if os.path.lexists(self._path):
                self.resume_at = read_state(self._path, self._log_url).current_index

    def check_writable(self) -> None:
        if self._path and not self._document:
            self._write_state_file(self._path, {})

    def save(self, values: LogValues) -> None:
        self._metadata.write(self.name, updated({}, values, str))
        if self._path:
            self._write_state_file(self._path, values)

    def _write_state_file(self, path: Path, values: LogValues) -> None:
        data = updated(self._document, values, self._log_url)
        try:
            disk.publish(path, data)
        except OSError as error:
            cause = f"cannot write {path}: {error.strerror}"
            raise Error(
                cause, remedy=disk.remedy_for(error, "give --state-file a writable path")
            ) from None
        self._document = json.loads(data)

    def _rename_damaged(self, path: Path, error: UsageError) -> None:
        if not path.is_file() or not os.access(path, os.R_OK | os.W_OK):
            raise error
        new_path, number = Path(f"{path}.damaged"), 0
        while os.path.lexists(new_path):
            number += 1
            new_path = Path(f"{path}.damaged-{number}")
        try:
            path.rename(new_path)
        except OSError:
            raise error from None
        logger.warning("%s; it has been renamed to %s", error.cause, new_path)
