"""The conformance kit for sinks."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import pyarrow as pa
import pytest
import trio

from ctingest._base.errors import Error, expected_error
from ctingest._cli.main import main
from ctingest._cli.parser import parse, parse_early_flags
from ctingest._commands.invocation import load
from ctingest._config.layers import flag_layer
from ctingest._contracts.source import PARTITION_BY, Batch
from ctingest._plugin.command import Context
from ctingest._plugin.resolve import find_source
from ctingest.coverage import IndexSet, keys_of
from ctingest.jobs import SinkHandle, open_job

Row = Mapping[str, Any]

LOGS = (
    "https://ct.example.org/a/url/that/is/longer/than/sixty-four/bytes/2026h1",
    "https://b.example/it's",
)
_ORDINARY = {
    pa.string(): "text",
    pa.int64(): 1,
    pa.bool_(): False,
    pa.binary(): b"bytes",
    pa.list_(pa.string()): ["example.org"],
    pa.timestamp("us", "UTC"): datetime(2026, 5, 1, tzinfo=UTC),
}
_TEXTS = ["", 'it\'s "quoted"; --', "a\\x00b\\", "Ünï 😀", "=1+1,{a}\t%s _", "NULL", "x" * 70_000]
_UNUSUAL: dict[pa.DataType, Sequence[object]] = {
    pa.string(): _TEXTS,
    pa.int64(): [0, -631_152_000, 253_402_300_799],
    pa.bool_(): [True, False],
    pa.binary(): [b"", bytes(range(256)), b"\0" * 70_000],
    pa.list_(pa.string()): [[], _TEXTS, [f"{n}.example" for n in range(2000)]],
    pa.timestamp("us", "UTC"): [
        datetime(1970, 1, 1, tzinfo=UTC),
        datetime(9999, 12, 31, 1, 2, 3, 4000, UTC),
    ],
}


class SinkContract:
    """Tests for a sink. Subclass it, and define `url` and `read`. Each test gets an empty sink."""

    flags: Sequence[str] = ()
    """Extra flags, such as `["--plugin", "my_module"]` for a plugin that is not installed."""

    def url(self, folder: Path) -> str:
        """The URL of an empty sink. `folder` is the test's own."""
        raise NotImplementedError("give the class url(self, folder), which returns a sink URL")

    def read(self, url: str) -> Iterable[Row]:
        """The stored rows, as another process would see them.

        Each needs `source_url` and `cert_index`. Any other column that it has is compared with what
        was written, as `pyarrow.Table.to_pylist` gives that.
        """
        raise NotImplementedError("give the class read(self, url), which returns the stored rows")

    @pytest.fixture
    def sink_url(self, tmp_path: Path) -> str:
        """Override this in place of `url` if the sink needs other fixtures, such as a server."""
        return self.url(tmp_path)

    @pytest.fixture(autouse=True)
    def _new_sink(self, sink_url: str, tmp_path: Path) -> None:
        self._url = sink_url
        self._words = ["run", "--sink", self._url, "--ledger", str(tmp_path / "ledger")]
        self._words += [*self.flags, "--retry-for", "2"]
        with self._context() as context:
            self._schema = find_source(context)[0].schema

    def test_a_run_stores_each_entry_and_the_next_adds_the_rest(
        self, loopback_log: Callable[..., Any]
    ) -> None:
        log = loopback_log(300, page_size=70)
        for start in ("200", "0"):
            code = main([*self._words, "--log", log.url, "--from", start])
            assert code == 0, "the run failed; its error is in the captured stderr"
        found = sorted(row["cert_index"] for row in self.read(self._url))
        assert found == list(range(300)), (
            "two runs did not leave each entry once; keep what an earlier run stored"
        )

    def test_rows_are_durable_when_write_returns(self) -> None:
        rows = self._rows(range(5))
        seen_before_close = self._write(rows)
        assert set(seen_before_close) == set(_keys(rows)), (
            "rows were not stored when write() returned, so a crash would lose them; commit or "
            "flush in write(), and not in close()"
        )

    def test_batches_may_come_in_any_order_and_logs_may_share_indexes(self) -> None:
        batches = [self._rows([9, 7]), self._rows([2**32 + 7, 0]), self._rows([7], LOGS[1])]
        self._write(*batches)
        assert set(self._stored()) == {key for rows in batches for key in _keys(rows)}, (
            "rows were lost or their keys changed; key them by both source_url and cert_index, "
            "keep cert_index in 64 bits, and expect no order"
        )

    def test_a_batch_may_be_replayed(self) -> None:
        self._write(self._rows(range(4)))
        self._write(
            self._rows(range(2, 6)), remedy="write() must accept keys that it already holds"
        )
        stored = self._stored()
        assert set(stored) == set(_keys(self._rows(range(6)))), (
            "a batch with some known keys lost rows; skip only the known keys, and store the rest"
        )
        assert self._coverage() is None or max(stored.values()) == 1, (
            "a key is stored twice; a sink that reports coverage has to skip the keys that it holds"
        )

    def test_coverage_is_just_what_is_stored(self) -> None:
        if (before := self._coverage()) is None:
            pytest.skip("the sink has no coverage(), so ctingest keeps a ledger for it")
        assert not before, "coverage() of an empty sink is not empty; report only stored rows"
        batches = [self._rows([0, 1, 2, 5, 2**32]), self._rows([3], LOGS[1])]
        self._write(*batches)
        expected, found = keys_of(pa.concat_tables(batches)), self._coverage() or {}
        assert found == expected, (
            f"coverage() gives {_spans(found)}, not {_spans(expected)}; report half-open spans, "
            "where stop is one past the last index, and leave the gaps out"
        )

    def test_odd_values_are_stored_as_they_are(self) -> None:
        rows = self._rows(range(len(_TEXTS)), unusual=True)
        self._write(rows, remedy="pass values as parameters, and allow for empty and long ones")
        stored = {row["cert_index"]: row for row in self.read(self._url)}
        for row in rows.to_pylist():
            assert row["cert_index"] in stored, (
                "a row with unusual values was dropped; store every row"
            )
            for name, value in stored[row["cert_index"]].items():
                same = name not in row or value == row[name]
                assert same, (
                    f"{name} was {row[name]!r:.80} and is {value!r:.80}; store it unchanged"
                )

    def _rows(
        self, indexes: Iterable[int], log: str = LOGS[0], *, unusual: bool = False
    ) -> pa.Table:
        partition = (self._schema.metadata or {}).get(PARTITION_BY, b"").decode()

        def value(field: pa.Field, number: int) -> object:
            if field.name == partition:
                return "2026-05-01"
            return (
                _UNUSUAL[field.type][number % len(_UNUSUAL[field.type])]
                if unusual
                else _ORDINARY[field.type]
            )

        keyed = [
            {
                **{f.name: value(f, number) for f in self._schema},
                "source_url": log,
                "cert_index": index,
            }
            for number, index in enumerate(indexes)
        ]
        return pa.Table.from_pylist(keyed, self._schema)

    def _write(self, *batches: pa.Table, remedy: str = "fix that") -> Counter[tuple[str, int]]:
        """Open the sink, write, and close it. Returns the keys that were stored before closing."""

        async def write(sink: SinkHandle) -> Counter[tuple[str, int]]:
            writer = await sink.writer()
            for rows in batches:
                await sink.commit((await writer.write(Batch(rows))).receipts, keys_of(rows))
            return self._stored()

        stored: Counter[tuple[str, int]] = self._with_sink(write, remedy)
        return stored

    def _coverage(self) -> dict[str, IndexSet] | None:
        async def read(sink: SinkHandle) -> dict[str, IndexSet] | None:
            return await sink.coverage() if sink.reports_coverage else None

        found: dict[str, IndexSet] | None = self._with_sink(
            read, "return source_url, start and stop"
        )
        return found

    def _with_sink(self, use: Callable[[SinkHandle], Any], remedy: str) -> Any:
        async def run(context: Context) -> Any:
            async with open_job(context) as job:
                return await use(job.sink)

        try:
            with self._context() as context:
                return trio.run(run, context)
        except* Error as errors:
            error = expected_error(errors)
        pytest.fail(f"{error and error.cause}; {remedy}", pytrace=False)

    @contextmanager
    def _context(self) -> Iterator[Context]:
        with load([flag_layer(parse_early_flags(self._words))]) as invocation:
            command, flags = parse(self._words, invocation.registry)
            yield invocation.context(command, [flag_layer(flags)])

    def _stored(self) -> Counter[tuple[str, int]]:
        return Counter((row["source_url"], row["cert_index"]) for row in self.read(self._url))


def _keys(rows: pa.Table) -> list[tuple[str, int]]:
    return list(zip(rows["source_url"].to_pylist(), rows["cert_index"].to_pylist(), strict=True))


def _spans(held: Mapping[str, IndexSet]) -> list[list[tuple[int, int]]]:
    return [list(indexes.spans()) for _, indexes in sorted(held.items())]
