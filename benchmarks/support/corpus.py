"""The same certificates as an RFC 6962 log, a static log and an archive, all rendered ahead."""

import gzip
import hashlib
import json
import mmap
import random
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from ctingest_ct_source.model.log import tile_path
from ctingest_demo.certificates import MIDNIGHT, LogEntry, make_entry, prefixed
from ctingest_demo.log import PATH, LoopbackLog, page_of, parse_request, tile_of
from ctingest_demo.server import Reply

_OPENING, _CLOSING = b'{"entries":[', b"]}"


class _MoreNames(random.Random):
    """Gives a certificate 1.6 hosts besides its domain, on average. The demo's have 0.4."""

    def sample(self, population, k):
        return super().sample(
            population, self.choice((0, 1, 1, 2, 4)) if "www" in population else k
        )


def _make_entries(count: int) -> list[LogEntry]:
    """20 ms apart, each up to 2 s out of order, with a midnight halfway through."""
    rng, entries = _MoreNames(0), []
    for number in range(count):
        time = MIDNIGHT + (number - count // 2) * 20 + rng.randrange(-2000, 2000)
        entries.append(make_entry(rng, time))
    return entries


class PagedLog(LoopbackLog):
    """Any page is a slice of one file that has each entry's JSON."""

    def render(self, path: Path) -> None:
        self._offsets = [0]
        with path.open("w+b") as file:
            for entry in self.entries:
                file.write(page_of([entry])[len(_OPENING) : -len(_CLOSING)] + b",")
                self._offsets.append(file.tell())
            file.flush()
            self._items = memoryview(mmap.mmap(file.fileno(), 0))

    def answer(self, target: str, headers: Mapping[str, str]) -> Reply:
        if (request := parse_request(target, headers)).kind != "entries":
            return super().answer(target, headers)
        start = request.indexes.start
        stop = min(request.indexes.stop, self.size, start - start % self.page_size + self.page_size)
        items = self._items[self._offsets[start] : self._offsets[stop] - 1]
        return Reply(b"".join([_OPENING, items, _CLOSING]))


class TiledLog(LoopbackLog):
    """Its data tiles are the files of an archive."""

    def render(self, folder: Path) -> None:
        self.folder = folder
        files = {
            "checkpoint": self.head(self.size),
            "log.v3.json": json.dumps(self.listing()).encode(),
        }
        issuers = {issuer for entry in self.entries for issuer in entry.chain}
        files |= {f"issuer/{hashlib.sha256(issuer).hexdigest()}": issuer for issuer in issuers}
        for level in range(4):
            for path in _tiles(level, self.size >> 8 * level).values():
                files[path] = super().answer(f"{PATH}/{path}", {}).body
        for name, data in files.items():
            _save(folder / name, data)
        for start, path in _tiles("data", self.size).items():
            _save(folder / path, gzip.compress(tile_of(self.entries[start : start + 256]), 6))

    def answer(self, target: str, headers: Mapping[str, str]) -> Reply:
        if (request := parse_request(target, headers)).kind != "entries":
            return super().answer(target, headers)
        body = (self.folder / request.path).read_bytes()
        return Reply(body, headers={"Content-Encoding": "gzip"})


@dataclass(frozen=True)
class Corpus:
    paged: PagedLog
    tiled: TiledLog
    log_list: Path
    der_bytes: int


@contextmanager
def corpus(count: int, folder: Path) -> Iterator[Corpus]:
    entries = _make_entries(count)
    indexed = [
        replace(entry, leaf=entry.leaf[:-2] + prefixed(2, b"\0" + prefixed(2, index.to_bytes(5))))
        for index, entry in enumerate(entries)
    ]
    # A certificate's leaf has 17 bytes of framing.
    der_bytes = sum(
        len(e.precertificate) if e.precertificate else len(e.leaf) - 17 for e in entries
    )
    with PagedLog(entries, page_size=1000) as paged, TiledLog(indexed, tiled=True) as tiled:
        paged.render(folder / "pages")
        paged.head(count)
        tiled.render(folder / "archive")
        operator = {"name": "Loopback", "email": [], "logs": [paged.listing()]}
        operator["tiled_logs"] = [tiled.listing()]
        (folder / "logs.json").write_text(json.dumps({"operators": [operator]}))
        yield Corpus(paged, tiled, folder / "logs.json", der_bytes)


def _tiles(level: int | str, hashes: int) -> dict[int, str]:
    starts = range(0, hashes, 256)
    return {start: tile_path(level, start // 256, min(256, hashes - start)) for start in starts}


def _save(path: Path, data: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(data)
