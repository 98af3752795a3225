"""Which certificates a client has yet to get, in what order, and the keys that each id lists."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from ctingest.coverage import IndexSet, Keys, are_among
from ctingest_serve.issuances.ids import Given, hash_of

Ints = NDArray[np.int64]

_OLDEST_FIRST = [(name, "ascending") for name in ("seen", "source_url", "cert_index")]
_GIVEN = -1
_RECENT_CERTIFICATES = 8


@dataclass(frozen=True)
class Place:
    """A certificate of a page."""

    key: tuple[str, int]
    """The entry that describes it: the first in final form, or else the first."""
    choices: Sequence[Given]
    """What its id may list, best first."""


def next_places(entries: pa.Table, given: Given, stored: Keys, count: int) -> Iterator[Place]:
    """The certificates that were not given yet, in the order in which they were first logged.

    The entries are as `matching_entries` gives them.
    """
    entries = entries.sort_by(_OLDEST_FIRST).combine_chunks()
    encoded = entries["certificate"].chunk(0).dictionary_encode()
    certificates = encoded.indices.to_numpy()
    hashes = list(map(hash_of, encoded.dictionary.to_pylist()))
    is_given, recent = are_among(entries, given.keys), set(given.recent)
    # One entry, its mark, is enough to know a certificate by. Keeping to it keeps the ids short.
    marks = _first_of_each(certificates, is_given)
    is_old = is_given[marks] | np.array([each in recent for each in hashes])
    old, new = np.flatnonzero(is_old), np.flatnonzero(~is_old)
    ranks = np.full(len(marks), _GIVEN)
    ranks[new] = np.arange(len(new))
    is_mark = np.isin(np.arange(len(entries)), marks)

    urls, indexes, logs = entries["source_url"], entries["cert_index"].to_numpy(), {}
    for log in urls.unique().to_pylist():
        own = np.flatnonzero(pc.equal(urls, log))
        own = own[np.argsort(indexes[own], kind="stable")]
        logs[log] = _Log(indexes[own], ranks[certificates[own]], is_mark[own], stored[log])

    def given_up_to(rank: int, *, with_copies: bool) -> Given:
        spans = {log: each.spans_up_to(rank, with_copies=with_copies) for log, each in logs.items()}
        latest = np.r_[old[-_RECENT_CERTIFICATES:], new[: rank + 1]][-_RECENT_CERTIFICATES:]
        return Given({log: s for log, s in spans.items() if s}, [hashes[n] for n in latest])

    shown = _first_of_each(certificates, ~entries["is_precertificate"].to_numpy())
    for rank, row in enumerate(shown[new[:count]].tolist()):
        # A client polls with the last id, maybe until --keep has deleted the marks.
        kinds = (True, False) if rank == len(new) - 1 else (False,)
        choices = [given_up_to(rank, with_copies=kind) for kind in kinds]
        yield Place((urls[row].as_py(), int(indexes[row])), choices)


def _first_of_each(certificates: Ints, is_preferred: NDArray[np.bool_]) -> Ints:
    """For each certificate, the number of its first preferred entry, or else of its first."""
    order = np.argsort(~is_preferred, kind="stable")
    return order[np.unique(certificates[order], return_index=True)[1]]


@dataclass(frozen=True)
class _Log:
    """The matching entries of one log, by index."""

    indexes: Ints
    ranks: Ints
    """The place of each one's certificate among those that are yet to be given."""
    is_mark: NDArray[np.bool_]
    stored: IndexSet

    def spans_up_to(self, rank: int, *, with_copies: bool) -> IndexSet:
        """The fewest that have the marks up to a rank, but no gap and no entry of a later rank."""
        is_later = self.ranks > rank
        is_wanted = (self.is_mark | with_copies) & ~is_later
        indexes = self.indexes[is_wanted]
        if not len(indexes):
            return IndexSet.empty()
        obstacles = is_later.cumsum()[is_wanted] + self.stored.starts.searchsorted(indexes, "right")
        (breaks,) = np.diff(obstacles).nonzero()
        return IndexSet.spanning(indexes[np.r_[0, breaks + 1]], indexes[np.r_[breaks, -1]] + 1)
