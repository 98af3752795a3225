"""What a follower writes down: where it began each log, and its state files."""

import hashlib
import json
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from ctingest import disk
from ctingest._base.console import logger
from ctingest._base.errors import Error, UsageError
from ctingest._config.settings import Settings
from ctingest._planning.state_file import FOLLOWERS, VERSION, read_state, updated
from ctingest._plugin.protocols import MetadataStore

Figures = Mapping[str, Mapping[str, int]]


class FollowerState:
    """Blocking code. None of it is needed to find the rows again: the table is the progress."""

    def __init__(
        self, notes: MetadataStore, settings: Settings, log_url: Callable[[str], str]
    ) -> None:
        self._notes, self._log_url = notes, log_url
        # Followers of different logs may share a table, so each has a state of its own.
        choice = json.dumps([sorted(settings.get(name, ())) for name in ("log", "logs")])
        self.name = f"{FOLLOWERS}/{_digest(choice)}.json"
        named = settings["state-file"]
        self._path = Path(os.path.realpath(os.path.expanduser(named))) if named else None
        self._document: dict[str, Any] = {}
        self.resume_at: dict[str, int] = {}
        """Where the state file says that the live service was."""

    def load(self) -> dict[str, int]:
        """Read the state file, and return where following began for each log that it ever did."""
        if self._path and os.path.lexists(self._path):
            try:
                state = read_state(str(self._path), self._log_url)
                self._document, self.resume_at = state.document, state.current_index
            except UsageError as error:
                self._set_aside(self._path, error)
        began: dict[str, int] = {}
        for name, data in self._notes.read("following/").items():
            try:
                note = json.loads(data)
                url, first = str(note["source_url"]), int(note["first_index"])
            except (ValueError, LookupError, TypeError):
                logger.warning("%s is damaged, and is passed over", self._notes.locate(name))
            else:
                began[url] = min(first, began.get(url, first))
        return began

    def check_writable(self) -> None:
        if self._path and not self._document:
            self._publish(self._path, {})

    def begin(self, url: str, first: int) -> None:
        note = {"version": VERSION, "source_url": url, "first_index": first}
        self._notes.write(f"following/{_digest(url)}-{first}.json", json.dumps(note).encode())

    def save(self, figures: Figures) -> None:
        self._notes.write(self.name, updated({}, figures, str))
        if self._path:
            self._publish(self._path, figures)

    def _publish(self, path: Path, figures: Figures) -> None:
        data = updated(self._document, figures, self._log_url)
        try:
            disk.publish(path, data)
        except OSError as error:
            raise Error(
                f"cannot write {path}: {error.strerror}; give --state-file another place"
            ) from None
        self._document = json.loads(data)

    def _set_aside(self, path: Path, error: UsageError) -> None:
        names = (path.with_name(f"{path.name}.damaged{f'-{n}' if n else ''}") for n in range(1000))
        aside = next(name for name in names if not os.path.lexists(name))
        if not path.is_file() or not os.access(path, os.R_OK | os.W_OK):
            raise error
        try:
            path.rename(aside)
        except OSError:
            raise error from None
        logger.warning("%s; it is set aside as %s", str(error).rpartition(";")[0], aside)


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:16]
