"""Delta's actions as the catalog stores them, and the canonical bytes of a commit."""

import hashlib
import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any
from urllib.parse import unquote

import msgspec

KINDS = ("protocol", "metaData", "txn", "remove", "add")
"""Those that make up a table's state, in the order in which a commit lists them."""


@dataclass(frozen=True, slots=True)
class ActionRecord:
    """One action. A later one with the same subject, such as a path, supersedes it."""

    kind: str
    subject: str
    body: str

    @classmethod
    def of(cls, kind: str, fields: Mapping[str, Any]) -> "ActionRecord":
        subject = unquote(fields["path"]) if "path" in fields else fields.get("appId", "")
        return cls(kind, subject, _json({k: v for k, v in fields.items() if v is not None}))

    @property
    def fields(self) -> dict[str, Any]:
        fields: dict[str, Any] = msgspec.json.decode(self.body)
        return fields

    @property
    def line(self) -> str:
        return f'{{"{self.kind}":{self.body}}}\n'


def in_order(records: Iterable[ActionRecord]) -> list[ActionRecord]:
    return sorted(records, key=lambda record: (KINDS.index(record.kind), record.subject))


def render(committed_at: int, operation: str, records: Sequence[ActionRecord]) -> bytes:
    """A commit file. These bytes are part of the catalog's format: they never change."""
    about = {"timestamp": committed_at, "operation": operation, "operationParameters": {}}
    about |= {"engineInfo": "ctingest"}
    return "".join(r.line for r in (ActionRecord.of("commitInfo", about), *records)).encode()


def checksum(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def _json(value: object) -> str:
    return json.dumps(value, sort_keys=True, separators=(",", ":"))
