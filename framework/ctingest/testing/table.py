"""The conformance kit for tables."""

import pickle
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from ctingest._contracts.table import Bookmark, Floor, KeepPolicy, Snapshot, Table
from ctingest._sink.handle import SinkHandle
from ctingest.coverage import IndexSet
from ctingest.testing.sink import LOGS, Row, SinkContract

_LOG, _OTHER_LOG = LOGS


@dataclass(frozen=True)
class _Even:
    key, column = "even", "cert_index"

    def __call__(self, rows: pa.Table) -> Any:
        return pc.equal(pc.bit_wise_and(rows["cert_index"], 1), 0)


class TableContract(SinkContract):
    """Tests for a `Table`, with those for a sink. Subclass it, and define `url`."""

    def read(self, url: str) -> Iterable[Row]:
        """By default, through the table's own `scan`."""
        rows: list[Row] = self._with_table(
            lambda table: [row for part in table.snapshot().scan() for row in part.to_pylist()]
        )
        return rows

    def test_a_table_has_no_id_until_it_is_created(self) -> None:
        def check(table: Table) -> None:
            before = table.snapshot()
            assert (before.id, before.version, dict(before.coverage)) == (None, -1, {})
            self._add(table, range(3))
            assert table.snapshot().id, "a table that has rows needs an id"
            assert (table.stored_schema() or pa.schema([])).names == self._schema.names

        self._with_table(check)

    def test_a_snapshot_never_changes(self) -> None:
        def check(table: Table) -> None:
            first = self._add(table, range(3))
            latest = self._add(table, range(3, 5))
            assert latest.version > first.version
            for snapshot in (first, table.snapshot(first.version)):
                assert snapshot.coverage == _keys(0, 3), "its coverage has changed"
                assert _indexes(snapshot.scan()) == [0, 1, 2], "its rows have changed"
            assert _indexes(table.snapshot().scan()) == [0, 1, 2, 3, 4]

        self._with_table(check)

    def test_a_scan_takes_keys_columns_and_a_filter(self) -> None:
        def check(table: Table) -> None:
            self._add(table, range(4), _OTHER_LOG)
            snapshot, keys = self._add(table, range(9)), {_LOG: IndexSet.of([1, 2, 6, 20])}
            for read_ahead in (False, True):
                scan = snapshot.scan(keys=keys, columns=["cert_index"], read_ahead=read_ahead)
                assert _indexes(scan) == [1, 2, 6], "it must give just the rows with the keys"
            assert _indexes(snapshot.scan(keys={})) == [], "no keys must give no rows"
            assert _indexes(snapshot.scan(where=_Even())) == [0, 0, 2, 2, 4, 6, 8]
            assert snapshot.distinct_keys() == snapshot.coverage
            assert sum(count for _, _, count in snapshot.partitions()) == 13

        self._with_table(check)

    def test_a_batch_may_have_several_logs(self) -> None:
        def check(table: Table) -> None:
            rows = pa.concat_tables([self._rows(range(5), _OTHER_LOG), self._rows(range(9))])
            assert table.commit([table.writer().write(rows)]) == 14
            keys = {**_keys(0, 9), _OTHER_LOG: IndexSet.spanning(0, 5)}
            snapshot = table.snapshot()
            assert snapshot.coverage == keys
            for log, indexes in keys.items():
                parts = [stripe[log] for stripe in snapshot.stripes(keys) if log in stripe]
                found = [n for part in parts for span in part.spans() for n in range(*span)]
                assert found == list(range(len(indexes))), "stripes have each key once, in order"

        self._with_table(check)

    def test_a_scan_can_be_pickled_and_outlasts_the_table(self) -> None:
        scan = self._with_table(lambda table: self._add(table, range(5)).scan(keys=_keys(1, 4)))
        for each in (scan, scan, pickle.loads(pickle.dumps(scan))):
            assert _indexes(each) == [1, 2, 3]

    def test_changes_tell_added_rows_from_replaced_and_deleted_ones(self) -> None:
        def check(table: Table) -> None:
            bookmark = Bookmark.parse(str(self._add(table, range(6)).bookmark()))
            added = self._add(table, range(6, 8))
            table.replace(_keys(4, 5), [table.writer().write(self._rows([4]))])
            table.change_keep_policy(KeepPolicy(), KeepPolicy(60, {_LOG: Floor(2, 60)}), {_LOG: 2})
            changes = (latest := table.snapshot()).changes_since(bookmark)
            assert changes, "its own bookmark was refused"
            assert changes.added() == _keys(6, 8), "a row that was replaced is not new"
            unchanged = changes.unchanged(_keys(0, 6)).get(_LOG, IndexSet.empty())
            assert not unchanged.holds([0, 1, 4]).any(), "a row that has changed is not unchanged"
            later = latest.changes_since(added.bookmark(), added.version)
            assert later
            assert later.added() == {}, "it must stop at `until`"
            assert latest.committed_at(added.version)

        self._with_table(check)

    def test_rows_that_no_commit_has_touched_are_unchanged(self) -> None:
        def check(table: Table) -> None:
            bookmark = self._add(table, range(6)).bookmark()
            changes = self._add(table, range(6, 8)).changes_since(bookmark)
            assert changes
            assert changes.unchanged(_keys(0, 6)) == _keys(0, 6), "the index would never be used"

        self._with_table(check)

    def test_a_bookmark_of_another_table_or_commit_is_refused(self) -> None:
        def check(table: Table) -> None:
            own = (snapshot := self._add(table, range(3))).bookmark()
            later = replace(own, version=own.version + 1)
            for other in (replace(own, table="another"), replace(own, digest="another"), later):
                assert snapshot.changes_since(other) is None

        self._with_table(check)

    def test_what_was_given_up_is_not_stored_again(self) -> None:
        def check(table: Table) -> None:
            self._add(table, range(5))
            policy = KeepPolicy(60, {_LOG: Floor(3, 60)})
            assert table.change_keep_policy(KeepPolicy(), policy, {_LOG: 3}) == 3
            assert table.change_keep_policy(KeepPolicy(), KeepPolicy(1), {}) is None
            snapshot = self._add(table, range(6))
            assert (snapshot.policy, snapshot.coverage) == (policy, _keys(3, 6))

        self._with_table(check)

    def test_a_log_with_no_rows_left_has_no_coverage(self) -> None:
        def check(table: Table) -> None:
            self._add(table, range(3))
            policy = KeepPolicy(60, {_LOG: Floor(3, 60)})
            table.change_keep_policy(KeepPolicy(), policy, {_LOG: 3})
            assert dict(table.snapshot().coverage) == {}

        self._with_table(check)

    def test_a_folder_is_shared_with_the_notes(self) -> None:
        def check(table: Table) -> None:
            self._add(table, range(1))
            table.notes().write("kit/note", b"text")
            (folder := table.folder("kit")).write("file", b"0123")
            assert (folder.sizes(), folder.read("file", 1, 2)) == ({"note": 4, "file": 4}, b"12")
            folder.delete(["file"])
            assert table.notes().read("kit/") == {"kit/note": b"text"}

        self._with_table(check)

    def _add(self, table: Table, indexes: Iterable[int], log: str = _LOG) -> Snapshot:
        table.commit([table.writer().write(self._rows(indexes, log))])
        return table.snapshot()

    def _with_table(self, use: Callable[[Table], Any]) -> Any:
        async def on_its_thread(sink: SinkHandle) -> Any:
            table, results, failures = sink.require_table("this kit"), [], []

            def run() -> None:
                try:
                    results.append(use(table))
                except AssertionError as failure:  # it would be reported as the plugin's bug
                    failures.append(failure)

            await sink.call("pass the test", run)
            return results, failures

        # On a thread, since a test of the sink calls `read` inside trio.
        with ThreadPoolExecutor(1) as pool:
            results, failures = pool.submit(self._with_sink, on_its_thread, "fix that").result()
        if failures:
            raise failures[0]
        return results[0]


def _keys(start: int, stop: int) -> Mapping[str, IndexSet]:
    return {_LOG: IndexSet.spanning(start, stop)}


def _indexes(scan: Iterable[pa.Table]) -> list[int]:
    return sorted(index for rows in scan for index in rows["cert_index"].to_pylist())
