"""Writing a segment: from rows, or by merging other segments."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from ctingest import Folder, canonical_url
from ctingest.coverage import IndexSet, Keys, count_keys, from_lists, to_lists, unite
from ctingest_certificates.patterns.terms import HEX_DIGITS
from ctingest_search.index.keys import keys_in
from ctingest_search.index.manifest import Segment
from ctingest_search.index.parts import Part, PartReader, with_repeats, write_parts

_GROUPS_PER_READ = 4
_ENTRIES_PER_COPY = 1 << 17


class SegmentBuilder:
    """Collects the entries of some rows in memory."""

    def __init__(self, columns: Sequence[str]) -> None:
        self.size = 0
        """The bytes that it holds."""
        self._columns = columns
        self._entries: dict[str, list[pa.Table]] = defaultdict(list)
        self._indexes: dict[str, list[IndexSet]] = {}

    def add(self, rows: pa.Table) -> None:
        logs, indexes = self._log_numbers(rows), rows["cert_index"].to_numpy()
        times = pa.nulls(len(rows), pa.int64())
        if "seen" in rows.column_names:
            seen = rows["seen"].combine_chunks().cast(pa.int64())
            times = pa.array(seen.fill_null(0).to_numpy() // 10**6, mask=np.asarray(seen.is_null()))
        for column in self._columns:
            for found in keys_in(column, rows[column].combine_chunks()):
                if count := len(found.keys):
                    entries = {
                        "key": found.keys,
                        "log": logs[found.rows],
                        "index": indexes[found.rows],
                    }
                    # Few rows share a hash, so their order is not worth the space.
                    entries["time"] = (
                        pa.nulls(count, pa.int64())
                        if column in HEX_DIGITS
                        else times.take(found.rows)
                    )
                    table = pa.table(entries | {"verbatim": np.full(count, found.is_verbatim)})
                    self._entries[found.kind].append(table)
                    self.size += table.nbytes

    @property
    def is_empty(self) -> bool:
        return not self._indexes

    def write(self, folder: Folder) -> Segment:
        parts = {
            kind: list(write_parts(folder, kind, _sorted(self._entries.pop(kind))))
            for kind in list(self._entries)
        }
        keys = {log: IndexSet.union(sets) for log, sets in self._indexes.items()}
        return Segment(list(keys), count_keys(keys), to_lists(keys), parts)

    def _log_numbers(self, rows: pa.Table) -> NDArray[np.int32]:
        urls = rows["source_url"].combine_chunks().dictionary_encode()
        spellings, indexes, numbers = urls.indices.to_numpy(), rows["cert_index"].to_numpy(), []
        for spelling, log in enumerate(map(canonical_url, urls.dictionary.to_pylist())):
            self._indexes.setdefault(log, []).append(IndexSet.of(indexes[spellings == spelling]))
            numbers.append(list(self._indexes).index(log))
        return np.array(numbers, np.int32).take(np.asarray(spellings, np.intp))


def merge_segments(
    folder: Folder, segments: Sequence[Segment], on_entries: Callable[[float], None]
) -> Segment:
    """One segment with their valid entries. `on_entries` is told each step's share of the work."""
    keys = unite(*(from_lists(segment.spans) for segment in segments))
    logs, total = list(keys), sum(part.footer.start for s in segments for part in s.files)

    def entries_of(segment: Segment, kind: str) -> Iterator[pa.Table]:
        own = from_lists(segment.spans)
        has_void = count_keys(own) < segment.rows
        numbers = pa.array(
            [logs.index(log) if log in own else -1 for log in segment.logs], pa.int32()
        )
        for part in segment.parts.get(kind, ()):
            for entries, share in _read_part(folder, part):
                valid = (
                    entries.filter(are_of_rows(entries, segment.logs, own)) if has_void else entries
                )
                on_entries(share * part.footer.start / total)
                if len(valid):
                    yield valid.set_column(1, "log", numbers.take(valid["log"]))

    parts = {
        kind: list(write_parts(folder, kind, _merged([entries_of(s, kind) for s in segments])))
        for kind in dict.fromkeys(kind for segment in segments for kind in segment.parts)
    }
    return Segment(logs, count_keys(keys), to_lists(keys), parts)


def are_of_rows(entries: pa.Table, logs: Sequence[str], keys: Keys) -> NDArray[np.bool_]:
    """For each entry, whether it is of a row with one of the keys."""
    numbers, indexes = entries["log"].to_numpy(), entries["index"].to_numpy()
    found = np.zeros(len(entries), bool)
    for number in np.bincount(numbers).nonzero()[0].tolist():
        if logs[number] in keys:
            (own,) = (numbers == number).nonzero()
            found[own] = keys[logs[number]].holds(indexes[own])
    return found


def _read_part(folder: Folder, part: Part) -> Iterator[tuple[pa.Table, float]]:
    """Its entries in batches, each with its share of the part."""
    reader = PartReader(folder, part)
    for block in reader.blocks(None, _GROUPS_PER_READ):
        yield with_repeats(block.read()), len(block.groups) / len(reader.firsts)


def _sorted(tables: list[pa.Table]) -> Iterator[pa.Table]:
    """It empties the list, so that its memory is freed."""
    entries = pa.concat_tables(tables).combine_chunks()
    tables.clear()
    keys = entries["key"]
    # NumPy sorts numbers several times quicker.
    order = pc.sort_indices(keys) if keys.type == pa.binary() else np.argsort(keys.to_numpy())
    for at in range(0, len(entries), _ENTRIES_PER_COPY):
        yield entries.take(order[at : at + _ENTRIES_PER_COPY])


def _merged(streams: list[Iterator[pa.Table]]) -> Iterator[pa.Table]:
    """Each stream has sorted batches. Every step takes what no later batch can come before."""
    heads = {stream: head for stream in streams if (head := next(stream, None))}
    while heads:
        limit, taken = min(head["key"][-1].as_py() for head in heads.values()), []
        for stream, head in list(heads.items()):
            count = bisect_right(head["key"], limit, key=lambda key: key.as_py())
            taken.append(head[:count])
            if rest := head[count:] or next(stream, None):
                heads[stream] = rest
            else:
                del heads[stream]
        yield from _sorted(taken)
