"""Millions of entries in logs that share their certificates, as real logs do."""

import random
import tempfile
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import cache, cached_property
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from benchmarks.support.names import LARGE_DOMAIN, Names
from ctingest_certificates.batch.der_cursor import contents
from ctingest_ct_source.decode.batch import decode
from ctingest_ct_source.model.chains import Chains
from ctingest_ct_source.model.entry_buffer import EntryBuffer
from ctingest_ct_source.model.log import Log
from ctingest_ct_source.protocols.page import Page
from ctingest_ct_source.schema import SCHEMA
from ctingest_demo.certificates import MIDNIGHT, make_certificate, prefixed
from ctingest_demo.submissions import Submissions, in_log, submit

WATCHED_DOMAIN = "watched.example"
FOLDER = Path(tempfile.gettempdir(), "ctingest-benchmarks")

_NOON, _BLOCK = MIDNIGHT + 43_200_000, 10_000


@dataclass(frozen=True)
class Traffic:
    """The same fields always give the same entries. Logs with odd numbers are static.

    One certificate in 50 is under the large domain, which makes 100,000 of 5 million rows. One in
    1,000 is under the watched domain.
    """

    rows: int = 5_000_000
    logs: int = 12
    late: float = 0.1
    rate: float = 2000
    """Entries a second in all logs, by their timestamps. The late ones trail for 4 days."""
    folder: Path = FOLDER
    """The certificates are made once, and kept here."""
    names: Path | None = None
    """A file of real names, to use in place of made-up ones."""
    first: int = 0
    """The index of each log's first entry. The methods count from it."""

    @property
    def label(self) -> str:
        """A name for the folder of what is made from these entries."""
        return f"{self.rows}-rows-{self.logs}-logs-{self.late:g}-late-{self._certificates_label}"

    @property
    def _certificates_label(self) -> str:
        return f"{self.rate:g}-a-second-{self.names.stem if self.names else 'made-up'}"

    @cached_property
    def submissions(self) -> list[Submissions]:
        """Each log's entries, by index. `published` says when a follower can first see one."""
        # There are 6 entries to a certificate on average, but 2 if there is one log.
        issued = self.issued(np.arange(self.rows // min(5, 2 * self.logs) + 10))
        made = submit(np.random.default_rng(0), issued, self.logs, self.late)[: self.rows]
        return [in_log(made, log) for log in range(self.logs)]

    @property
    def last_issued(self) -> datetime:
        number = max(own["certificate"].max(initial=0) for own in self.submissions)
        return datetime.fromtimestamp(self.issued(np.array(number)) // 1000, UTC)

    def size(self, log: int) -> int:
        return len(self.submissions[log])

    def count_certificates(self) -> int:
        return 1 + max(int(own["certificate"].max(initial=0)) for own in self.submissions)

    def batches(
        self, log: int, schema: pa.Schema = SCHEMA, rows: int = 16_384
    ) -> Iterator[pa.Table]:
        for start in range(0, self.size(log), rows):
            yield self.table(log, start, start + rows, schema)

    def table(self, log: int, start: int, stop: int, schema: pa.Schema = SCHEMA) -> pa.Table:
        """The rows that the CT source gives for these indexes."""
        leaves, precertificates, chains = self.entries(log, start, stop)
        offsets, data = contents(pc.binary_join_element_wise(leaves, precertificates, b""))
        middles = offsets[:-1] + np.asarray(pc.binary_length(leaves))
        edges = np.stack([offsets[:-1], middles, middles, offsets[1:]], axis=1).astype(np.int64)
        read = [self._chains.of_certificates(each) for each in chains.dictionary.to_pylist()]
        page = Page(
            self.first + start,
            EntryBuffer(data.data, edges),
            [read[n] for n in chains.indices.tolist()],
        )
        source = Log(f"https://ct.example/log{log:02}", f"Log {log}", is_static(log))
        return decode(source, [page], schema).rows

    def entries(self, log: int, start: int, stop: int) -> tuple[pa.Array, pa.Array, pa.Array]:
        """The leaves, precertificates and chains. A final certificate has an empty second."""
        own = self.submissions[log][start:stop]
        forms = self._take(own["certificate"].astype(np.int64) * 2 + own["is_final"])
        extensions = b"\0\0"
        if is_static(log):
            indexes = _big_endian(5 << 40 | self.first + start + np.arange(len(own)))
            extensions = pc.binary_join_element_wise(b"\0\x08", indexes, b"")
        timestamps = _big_endian(own["timestamp"])
        leaves = pc.binary_join_element_wise(b"\0\0", timestamps, forms["leaf"], extensions, b"")
        return leaves, forms["precertificate"], forms["chain"]

    def issued(self, numbers: np.ndarray) -> np.ndarray:
        """When these certificates were issued, in milliseconds."""
        return _NOON + (numbers * 6000 / self.rate).astype(np.int64)

    def _take(self, forms: np.ndarray) -> pa.RecordBatch:
        """Block by block, since Arrow would first join all of the blocks."""
        blocks, places = np.divmod(forms, 2 * _BLOCK)
        parts = [self._blocks[block].take(places[blocks == block]) for block in np.unique(blocks)]
        return pa.concat_batches(parts).take(np.argsort(np.argsort(blocks, kind="stable")))

    @cached_property
    def _chains(self) -> Chains:
        return Chains(with_der=False)

    @cached_property
    def _blocks(self) -> list[pa.RecordBatch]:
        folder = self.folder / f"certificates-{self._certificates_label}"
        folder.mkdir(parents=True, exist_ok=True)
        firsts = range(0, self.count_certificates(), _BLOCK)
        paths = {first: folder / f"{first}.arrow" for first in firsts}
        with ProcessPoolExecutor(mp_context=get_context("spawn")) as pool:
            for job in [
                pool.submit(_issue, replace(self), path, first)
                for first, path in paths.items()
                if not path.exists()
            ]:
                job.result()
        return [pa.ipc.open_file(pa.memory_map(str(path))).get_batch(0) for path in paths.values()]


def is_static(log: int) -> bool:
    return log % 2 == 1


def _issue(traffic: Traffic, path: Path, first: int) -> None:
    """Save a block of certificates, each in both forms. A leaf lacks its time and extensions."""
    rng, forms, numbers = random.Random(first), [], first + np.arange(_BLOCK)
    real = _names_in(traffic.names).of(numbers).to_pylist() if traffic.names else [[]] * _BLOCK
    for number, time, names in zip(numbers, traffic.issued(numbers).tolist(), real, strict=True):
        if number % 50 == 0:
            names = [f"{rng.getrandbits(32):x}.{LARGE_DOMAIN}"]
        elif number % 1000 == 1:
            names = [f"{number}.{WATCHED_DOMAIN}"]
        forms += make_certificate(rng, time, names)
    chains = {chain: n for n, chain in enumerate(dict.fromkeys(form.chain for form in forms))}
    framed = [b"".join(prefixed(3, issuer) for issuer in chain) for chain in chains]
    batch = pa.record_batch(
        {
            "leaf": [form.leaf[10:-2] for form in forms],
            "precertificate": [form.precertificate or b"" for form in forms],
            "chain": pa.DictionaryArray.from_arrays([chains[form.chain] for form in forms], framed),
        }
    )
    with pa.ipc.new_file(partial := path.with_suffix(".partial"), batch.schema) as file:
        file.write(batch)
    partial.rename(path)


_names_in = cache(Names)


def _big_endian(numbers: np.ndarray) -> pa.Array:
    buffers = [None, pa.py_buffer(numbers.astype(">i8"))]
    return pa.Array.from_buffers(pa.binary(8), len(numbers), buffers).cast(pa.binary())
