"""A CT log that speaks RFC 6962 or static CT, with a real tree and signed heads."""

import base64
import gzip
import hashlib
import json
import re
import time
from collections.abc import Callable, Container, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self
from urllib.parse import parse_qsl, urlencode, urlsplit

from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from ctingest_demo.certificates import LogEntry, make_entries, prefixed
from ctingest_demo.server import Reply, Server
from ctingest_demo.tree import Tree

# Makes the URL longer than the 64 bytes at which Delta writers cut their statistics.
PATH = "/logs/an-operator-with-a-rather-long-name/region-1/2026h1"

_NOT_FOUND = Reply(b"not found", 404)
_TILE = re.compile(r"tile/(data|\d)/((?:x\d{3}/)*\d{3})(?:\.p/(\d+))?")
_KINDS = {
    "ct/v1/get-sth": "head",
    "checkpoint": "head",
    "ct/v1/get-entries": "entries",
    "ct/v1/get-proof-by-hash": "proof",
    "ct/v1/get-sth-consistency": "proof",
}


@dataclass(frozen=True)
class Request:
    kind: str
    """`head`, `entries`, `proof` (which includes hash tiles), `issuer` or `other`."""
    path: str
    query: Mapping[str, str]
    headers: Mapping[str, str]
    indexes: range = range(0)
    """The entries, or the hashes of a hash tile, that were asked for."""

    @property
    def target(self) -> str:
        return f"{self.path}?{urlencode(self.query)}" if self.query else self.path


Fault = Callable[[Request, Reply], Reply | None]
"""Receives each request and the correct reply, and may return another reply."""


class LoopbackLog:
    """Serves while entered. `size`, `page_size`, `head_age`, `tiles` and `fault` may be set."""

    def __init__(
        self,
        entries: int | Sequence[LogEntry],
        *,
        tiled: bool = False,
        first: int = 0,
        page_size: int = 1000,
        seed: int = 0,
    ) -> None:
        """`entries` is a list, or how many to make up. They sit at the indexes from `first` on."""
        if isinstance(entries, int):
            entries = make_entries(entries, tiled=tiled, first=first, seed=seed)
        self.entries, self.tiled, self.first = entries, tiled, first
        self.size, self.page_size = first + len(entries), page_size
        self.fault: Fault = lambda request, reply: None
        self.head_age = 0.0
        """How many seconds ago its heads claim to have been signed."""
        self.tiles: Container[int] = ()
        """The numbers of the full data tiles that an RFC 6962 log also serves, with issuers."""
        self.requests: list[Request] = []
        self.private_key = ec.generate_private_key(ec.SECP256R1())
        chains = {entry.chain for entry in entries}
        self._issuers = {hashlib.sha256(c).hexdigest(): c for chain in chains for c in chain}

    def __enter__(self) -> Self:
        self.server = Server(self.answer)
        self.url = self.server.origin + PATH
        return self

    def __exit__(self, *_: object) -> None:
        self.server.close()

    @cached_property
    def tree(self) -> Tree:
        return Tree((entry.leaf for entry in self.entries), self.first)

    def append(self, entry: LogEntry) -> None:
        """Log another entry. `entries` has to be a list."""
        assert isinstance(self.entries, list)
        self.tree.append(entry.leaf)
        self.entries.append(entry)
        self._issuers |= {hashlib.sha256(c).hexdigest(): c for c in entry.chain}
        self.size = self.first + len(self.entries)

    @property
    def public_key(self) -> bytes:
        form = serialization.PublicFormat.SubjectPublicKeyInfo
        return self.private_key.public_key().public_bytes(serialization.Encoding.DER, form)

    def listing(self) -> dict[str, object]:
        """The log's element of a v3 log list."""
        urls = ("monitoring_url", "submission_url") if self.tiled else ("url",)
        return {
            "description": f"Loopback {'static' if self.tiled else 'RFC 6962'} log",
            "log_id": _text(hashlib.sha256(self.public_key).digest()),
            "key": _text(self.public_key),
            "mmd": 60,
            "state": {"usable": {"timestamp": "2026-01-01T00:00:00Z"}},
            **dict.fromkeys(urls, self.url + "/"),
        }

    def answer(self, target: str, headers: Mapping[str, str]) -> Reply:
        request = parse_request(target, headers)
        if not (self.tiled or self.tiles) and request.path.startswith("tile/"):
            request = replace(request, kind="other", indexes=range(0))
        self.requests.append(request)
        try:
            reply = self._static(request) if self.tiled else self._rfc6962(request)
        except (KeyError, ValueError):
            reply = Reply(b"bad request", 400)
        return self.fault(request, reply) or reply

    def head(self, size: int) -> bytes:
        """The signed head at a size, as this log's protocol serves it."""
        timestamp, root = round((time.time() - self.head_age) * 1000), self.tree.root(0, size)
        signed = b"\0\1" + timestamp.to_bytes(8) + size.to_bytes(8) + root
        signature = b"\4\3" + prefixed(2, self.private_key.sign(signed, ec.ECDSA(hashes.SHA256())))
        if not self.tiled:
            sth = {"tree_size": size, "timestamp": timestamp, "sha256_root_hash": _text(root)}
            return json.dumps({**sth, "tree_head_signature": _text(signature)}).encode()
        origin = self.url.partition("://")[2]
        key_id = hashlib.sha256(
            origin.encode() + b"\n\5" + hashlib.sha256(self.public_key).digest()
        )
        line = _text(key_id.digest()[:4] + timestamp.to_bytes(8) + signature)
        return f"{origin}\n{size}\n{_text(root)}\n\n— {origin} {line}\n".encode()

    def _rfc6962(self, request: Request) -> Reply:
        query = request.query
        match request.path:
            case "ct/v1/get-sth":
                return Reply(self.head(self.size))
            case "ct/v1/get-entries":
                start = request.indexes.start
                stop = min(
                    request.indexes.stop, self.size, start - start % self.page_size + self.page_size
                )
                return Reply(page_of(self._slice(start, stop)))
            case "ct/v1/get-proof-by-hash":
                size, index = (
                    int(query["tree_size"]),
                    self.tree.index_of.get(base64.b64decode(query["hash"])),
                )
                if index is None or not index < size <= self.size:
                    return _NOT_FOUND
                path = [_text(node) for node in self.tree.inclusion(index, 0, size)]
                return Reply(json.dumps({"leaf_index": index, "audit_path": path}).encode())
            case "ct/v1/get-sth-consistency":
                old, new = int(query["first"]), int(query["second"])
                if not 0 < old <= new <= self.size:
                    raise ValueError
                path = [_text(node) for node in self.tree.consistency(old, 0, new)]
                return Reply(json.dumps({"consistency": path}).encode())
        is_full_tile = request.kind == "entries" and len(request.indexes) == 256
        if is_full_tile and request.indexes.start // 256 in self.tiles:
            return self._static(request)
        if request.kind == "issuer" and self.tiles:
            return self._static(request)
        return _NOT_FOUND

    def _static(self, request: Request) -> Reply:
        if request.path == "checkpoint":
            return Reply(self.head(self.size))
        if request.kind == "issuer":
            issuer = self._issuers.get(request.path.removeprefix("issuer/"))
            return Reply(issuer) if issuer else _NOT_FOUND
        tile, wanted = _TILE.fullmatch(request.path), request.indexes
        step = 256 ** int(tile[1]) if tile and tile[1] != "data" else 1
        if tile is None or wanted.stop * step > self.size:
            return _NOT_FOUND
        if tile[1] != "data":
            return Reply(b"".join(self.tree.root(n * step, (n + 1) * step) for n in wanted))
        body = gzip.compress(tile_of(self._slice(wanted.start, wanted.stop)), 1)
        return Reply(body, headers={"Content-Encoding": "gzip"})

    def _slice(self, start: int, stop: int) -> Sequence[LogEntry]:
        if not self.first <= start < stop:
            raise ValueError
        return self.entries[start - self.first : stop - self.first]


def page_of(entries: Sequence[LogEntry]) -> bytes:
    """The body of a reply to get-entries."""
    items = []
    for entry in entries:
        extra = b"" if entry.precertificate is None else prefixed(3, entry.precertificate)
        extra += prefixed(3, b"".join(prefixed(3, issuer) for issuer in entry.chain))
        items.append(
            b'{"leaf_input":"%b","extra_data":"%b"}'
            % tuple(map(base64.b64encode, (entry.leaf, extra)))
        )
    return b'{"entries":[%b]}' % b",".join(items)


def tile_of(entries: Sequence[LogEntry]) -> bytes:
    """A data tile, uncompressed."""
    return b"".join(
        entry.leaf[2:]
        + (b"" if entry.precertificate is None else prefixed(3, entry.precertificate))
        + prefixed(2, b"".join(hashlib.sha256(issuer).digest() for issuer in entry.chain))
        for entry in entries
    )


def parse_request(target: str, headers: Mapping[str, str]) -> Request:
    parts = urlsplit(target)
    path, query = parts.path.removeprefix(PATH + "/"), dict(parse_qsl(parts.query))
    kind, indexes = _KINDS.get(path, "issuer" if path.startswith("issuer/") else "other"), range(0)
    if tile := _TILE.fullmatch(path):
        start = int(re.sub(r"\D", "", tile[2])) * 256
        kind = "entries" if tile[1] == "data" else "proof"
        indexes = range(start, start + int(tile[3] or 256))
    elif query.get("start", "").isdigit() and query.get("end", "").isdigit():
        indexes = range(int(query["start"]), int(query["end"]) + 1)
    return Request(kind, path, query, headers, indexes)


def _text(data: bytes) -> str:
    return base64.b64encode(data).decode()
