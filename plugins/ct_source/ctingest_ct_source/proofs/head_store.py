"""Storing a log's identity, its verified heads and any evidence of misbehaviour.

Each is a file that never changes once written, so a merge moves them to main by copying.
"""

import base64
import hashlib
import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass

import trio

from ctingest import Error, MetadataStore, disk
from ctingest_ct_source.loglists.parse import as_element, parse_element
from ctingest_ct_source.model.entries import Malformed
from ctingest_ct_source.model.log import Log
from ctingest_ct_source.model.tree_head import SignedTreeHead, parse_head

VERSION = 1


@dataclass(frozen=True)
class StoredHead:
    name: str
    log: Log
    head: SignedTreeHead
    proved_nothing: bool = False
    """Whether it is known that no stored row was proved against it."""
    extends: frozenset[tuple[int, bytes]] = frozenset()
    """The size and the root of earlier heads that the log has proved consistent with it."""

    @property
    def known(self) -> frozenset[tuple[int, bytes]]:
        """The size and the root of each tree that its own is known to begin with."""
        return self.extends | {(self.head.size, self.head.root)}


async def stored_logs(metadata: MetadataStore) -> list[Log]:
    """The log of each stored head. A damaged head is left to the commands that rely on it."""
    logs = []
    for data in (await trio.to_thread.run_sync(metadata.read, "heads/")).values():
        with suppress(ValueError, LookupError, TypeError, RecursionError):
            logs.append(parse_element(json.loads(data)["log"]).log)
    return logs


class HeadStore:
    def __init__(self, metadata: MetadataStore, url: str) -> None:
        self._metadata = metadata
        self._id = disk.short_hash(url)

    async def read(self) -> list[StoredHead]:
        """The stored heads, smallest first."""
        found = await trio.to_thread.run_sync(self._metadata.read, f"heads/{self._id}")
        stored = [self._parse(name, data) for name, data in found.items()]
        return sorted(stored, key=lambda each: (each.head.size, each.log.key is not None))

    async def store(
        self,
        log: Log,
        head: SignedTreeHead,
        *,
        proved_nothing: bool = False,
        extends: frozenset[tuple[int, bytes]] = frozenset(),
    ) -> StoredHead:
        document: dict[str, object] = {"log": as_element(log), "head": _text(head)}
        if proved_nothing:
            document["proved_nothing"] = True
        if extends:
            document["extends"] = [[size, root.hex()] for size, root in sorted(extends)]
        name = await self._write(f"heads/{self._id}-{head.size}", document)
        return StoredHead(name, log, head, proved_nothing, extends)

    async def delete(self, names: set[str]) -> None:
        for name in names:
            await trio.to_thread.run_sync(self._metadata.delete, name)

    async def store_evidence(
        self, log: Log, finding: str, heads: Sequence[SignedTreeHead], earlier_keys: Sequence[bytes]
    ) -> str:
        """Store heads exactly as they were served, and return where."""
        document = {"finding": finding, "log": as_element(log), "heads": list(map(_text, heads))}
        if earlier_keys:
            document["earlier_keys"] = [base64.b64encode(key).decode() for key in earlier_keys]
        return self._metadata.locate(await self._write(f"evidence/{self._id}", document))

    async def _write(self, stem: str, document: Mapping[str, object]) -> str:
        data = json.dumps({"version": VERSION, **document}, indent=1).encode()
        name = f"{stem}-{hashlib.sha256(data).hexdigest()[:12]}.json"
        await trio.to_thread.run_sync(self._metadata.write, name, data)
        return name

    def _parse(self, name: str, data: bytes) -> StoredHead:
        try:
            document = json.loads(data)
            if document["version"] != VERSION:
                raise Error(
                    f"{self._metadata.locate(name)} is from a newer release",
                    remedy="upgrade ctingest",
                )
            head = parse_head(document["head"].encode(errors="surrogateescape"))
            log = parse_element(document["log"]).log
            extends = ((int(n), bytes.fromhex(root)) for n, root in document.get("extends", ()))
            return StoredHead(
                name, log, head, document.get("proved_nothing") is True, frozenset(extends)
            )
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError, Malformed):
            raise Error(
                f"the stored head {self._metadata.locate(name)} is damaged",
                remedy="restore it, or move it away and check the rows with `ctingest verify`",
            ) from None


def _text(head: SignedTreeHead) -> str:
    return head.served.decode(errors="surrogateescape")
