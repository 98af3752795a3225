"""The parts of a scan: its filter, and the order of its days."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from ctingest import Partition
from ctingest.jobs import Job, Recipe
from ctingest_certificates.patterns.pattern import match_any
from ctingest_certificates.patterns.terms import Term
from ctingest_shared.batches import split
from ctingest_shared.covers.time_range import TimeRange

BATCH_BYTES = 4 << 20
"""Matching a batch takes several times its size, and a certificate can have thousands of names."""


def pieces(rows: pa.Table) -> Iterator[pa.Table]:
    """The rows in slices that can be matched in bounded memory.

    A derived column has a fixed cost for each slice, so bytes that hold no more names do not count.
    """
    ignored = ["chain", "as_der"] if "all_domains" in rows.column_names else ["chain"]
    return split(rows, BATCH_BYTES, ignoring=ignored)


def recipe_for_terms(job: Job, terms: Sequence[Term]) -> Recipe:
    """How to get the columns of terms that the table is known to be able to answer."""
    recipe = job.recipe_for(*dict.fromkeys(term.column for term in terms))
    assert recipe is not None
    return recipe


@dataclass(frozen=True)
class ScanFilter:
    """A `Filter` that computes the columns of its terms."""

    terms: Sequence[Term]
    recipe: Recipe
    on_scanned: Callable[[pa.Table], None] = lambda rows: None
    key = ""

    @property
    def column(self) -> str:
        return self.recipe.inputs[0]

    @property
    def input_columns(self) -> Sequence[str]:
        return self.recipe.inputs

    def __call__(self, rows: pa.Table) -> NDArray[np.bool_]:
        self.on_scanned(rows)
        return np.concatenate([match_any(self.terms, self.recipe(each)) for each in pieces(rows)])


class NewestDays:
    """Gives filters of partitions, newest first, until enough of their rows have matched."""

    def __init__(self, partitions: Iterable[Partition], times: TimeRange, wanted: int) -> None:
        dates = {each.get("seen_date") for each in partitions if times.has_partition(each)}
        self._dates, self._wanted = sorted(filter(None, dates), reverse=True), wanted
        self._matched: set[tuple[str, int]] = set()
        self._oldest = ""
        self.has_unread = False

    def __iter__(self) -> Iterator[Callable[[Partition], bool]]:
        # More days each time, as each pass lists the files. Rows with no date go with the first.
        dates, passed = [None, "", *self._dates[:1]], 1
        while dates and len(self._matched) < self._wanted:
            self._oldest = dates[-1] or ""
            yield partial(_has_date, {*dates})
            dates, passed = [*self._dates[passed : 2 * passed]], 2 * passed
        self.has_unread = bool(dates)

    def confirm(self, rows: pa.Table) -> None:
        """Note rows that matched. Only those count that are newer than every unread day."""
        if len(self._matched) < self._wanted:
            dates = rows["seen"].cast(pa.date32()).cast(pa.string())
            newer = rows.filter(pc.greater_equal(dates, self._oldest))[: self._wanted]
            logs, indexes = newer["source_url"].to_pylist(), newer["cert_index"].to_pylist()
            self._matched.update(zip(logs, indexes, strict=True))


def _has_date(dates: set[str | None], partition: Partition) -> bool:
    return partition.get("seen_date") in dates
