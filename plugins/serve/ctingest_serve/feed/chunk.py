"""Some rows of one commit, and their messages. All clients share it."""

from collections.abc import Callable, Collection, Mapping, Sequence
from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from ctingest import canonical_url
from ctingest.coverage import IndexSet
from ctingest.disk import short_hash
from ctingest.jobs import Recipe
from ctingest_certificates.patterns.name_patterns import NameFilter
from ctingest_certificates.patterns.names import Readings
from ctingest_certificates.patterns.terms import Term
from ctingest_serve.feed.commit import Commit
from ctingest_serve.feed.messages import Form, prepare, render

Slots = NDArray[np.intp]
"""Places among a chunk's keys. Unlike row numbers, they survive the deletion of a row."""

# What a message takes beside its text, and a chunk beside its values.
_MESSAGE_OVERHEAD, _CHUNK_OVERHEAD = 350, 32 << 10
# Once more rows of a chunk than this are wanted, it is quicker to render them all at once.
_FEW_ROWS = 32


class Message(NamedTuple):
    cursor: str
    text: str


class Chunk:
    """Its work is done in short steps on the event loop.

    On another thread, it would keep the loop waiting for the GIL after each write to a socket.
    """

    def __init__(
        self,
        commit: Commit,
        keys: Mapping[str, IndexSet],
        rows: pa.Table,
        lost: Mapping[str, IndexSet],
        recipe_for: Callable[[str], Recipe | None],
    ) -> None:
        self._commit, self._recipe_for = commit, recipe_for
        # Another program may have stored a key twice.
        self.slots, firsts = np.unique(_slots_of(rows, keys), return_index=True)
        self._rows = _with_shared_issuers(rows.take(firsts).combine_chunks())
        self.lost = slots_among(keys, lost)
        """The slots whose rows can no longer be read."""
        self.size = self._rows.nbytes + _CHUNK_OVERHEAD
        """Its bytes, roughly. It grows as messages are rendered and columns are derived."""
        self.on_growth: Callable[[], None] = lambda: None
        self._messages: dict[Form, dict[int, Message | None]] = {form: {} for form in Form}
        self._derived: dict[str, pa.Array] = {}

    def column(self, name: str) -> pa.Array:
        """Stored or derived, with a value for each of `slots`."""
        if name not in self._derived:
            recipe = self._recipe_for(name)
            assert recipe is not None, "a subscription checks its columns"
            self._derived[name] = recipe(self._rows)[name].combine_chunks()
            self._grow(self._derived[name].nbytes)
        return self._derived[name]

    def matching(self, term: Term) -> NDArray[np.bool_]:
        values = self.column(term.column)
        return (
            term.of_readings(values, self._readings)
            if isinstance(term, NameFilter)
            else term(values)
        )

    def messages(self, form: Form, slots: Sequence[int]) -> list[Message]:
        rendered = self._messages[form]
        if wanted := [slot for slot in slots if slot not in rendered]:
            if len(rendered) + len(wanted) > _FEW_ROWS:
                wanted += self.slots.tolist()
            self._render(form, set(wanted) - rendered.keys())
        return [message for slot in slots if (message := rendered[slot])]

    @cached_property
    def _readings(self) -> Readings:
        return Readings.of(self.column(NameFilter.column).flatten())

    def _render(self, form: Form, slots: Collection[int]) -> None:
        end, time = self._commit.end, self._commit.time
        found: dict[int, Message | None] = dict.fromkeys(slots)  # A slot may have no message.
        is_wanted = np.isin(self.slots, list(slots))
        rows = prepare(form, self._rows if is_wanted.all() else self._rows.filter(is_wanted))
        for slot, row in zip(self.slots[is_wanted].tolist(), rows, strict=True):
            cursor = end.text_at(_log_hash(row["source_url"]), row["cert_index"])
            if text := render(form, row, time, cursor):
                found[slot] = Message(cursor, text)
        self._messages[form] |= found
        self._grow(sum(len(each.text) + _MESSAGE_OVERHEAD for each in found.values() if each))

    def _grow(self, size: int) -> None:
        self.size += size
        self.on_growth()


def _with_shared_issuers(rows: pa.Table) -> pa.Table:
    """Keep each issuer once, since the chains are over half of the bytes."""
    chains = rows["chain"].combine_chunks() if "chain" in rows.column_names else None
    if not (isinstance(chains, pa.ListArray) and chains.values.type == pa.string()):
        return rows
    issuers = chains.values.dictionary_encode()
    shared = pa.ListArray.from_arrays(chains.offsets, issuers, mask=chains.is_null())
    return rows.set_column(rows.column_names.index("chain"), "chain", shared)


@lru_cache(maxsize=4096)
def _log_hash(url: str) -> str:
    return short_hash(canonical_url(url))


def keys_at(keys: Mapping[str, IndexSet], slots: Sequence[int]) -> dict[str, IndexSet]:
    chosen = {log: own[np.isin(at, slots)] for log, (own, at) in _layout(keys).items()}
    return {log: IndexSet.of(indexes) for log, indexes in chosen.items() if len(indexes)}


def slots_among(keys: Mapping[str, IndexSet], some: Mapping[str, IndexSet]) -> Slots:
    found = [at[some[log].holds(own)] for log, (own, at) in _layout(keys).items() if log in some]
    return np.concatenate([np.empty(0, np.intp), *found])


def _slots_of(rows: pa.Table, keys: Mapping[str, IndexSet]) -> Slots:
    slots, indexes = np.zeros(len(rows), np.intp), rows["cert_index"].to_numpy()
    layout = _layout(keys)
    for url in rows["source_url"].unique().to_pylist():
        (own, at), is_its = layout[canonical_url(url)], pc.equal(rows["source_url"], url).to_numpy()
        slots[is_its] = at[own.searchsorted(indexes[is_its])]
    return slots


def _layout(keys: Mapping[str, IndexSet]) -> dict[str, tuple[NDArray[np.int64], Slots]]:
    """For each log, its indexes and their slots."""
    found, first = {}, 0
    for log, indexes in keys.items():
        own = np.concatenate([np.arange(*span) for span in indexes.spans()])
        found[log], first = (own, first + np.arange(len(own))), first + len(own)
    return found
