"""Single numbers that the watcher keeps between runs."""

from ctingest_watch.store.database import AlertsFile

BEGAN = "began"
"""The time at which the file was first used."""
ITEM_ADDED = "item_added"
"""Under `--no-table`, when the list last gained an item, for which no earlier entry was checked."""
EXPIRY_CHECKED = "expiry_checked"
"""A time by which every warning that was due had been stored."""
REPORTED, REPORTED_NUMBER = "reported", "reported_number"
"""The end of the last report's period, and the number of the last alert that it counted."""
REOPENED = "reopened"
"""It grows whenever an acknowledgement is taken back."""


class Marks:
    def __init__(self, file: AlertsFile) -> None:
        self._file = file

    def get(self, name: str) -> float | None:
        rows = self._file.query("SELECT value FROM marks WHERE name = ?", name)
        return float(rows[0][0]) if rows else None

    def set(self, name: str, value: float) -> None:
        self._file.query("REPLACE INTO marks VALUES (?, ?)", name, value)

    def clear(self, name: str) -> None:
        self._file.query("DELETE FROM marks WHERE name = ?", name)
