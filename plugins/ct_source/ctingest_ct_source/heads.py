"""A log's signed tree head, in the forms of both protocols."""

import base64
import re
from dataclasses import dataclass

import msgspec

from ctingest_ct_source.entries import Malformed

_MAX_SIZE = 2**63 - 1
_CHECKPOINT = re.compile(rb"([^\n]+)\n([0-9]{1,19})\n([A-Za-z0-9+/]{43}=)\n")


@dataclass(frozen=True)
class Head:
    size: int
    root: bytes


class _SignedTreeHead(msgspec.Struct):
    tree_size: int
    sha256_root_hash: bytes = b""


def parse_sth(body: bytes) -> Head:
    try:
        sth = msgspec.json.decode(body, type=_SignedTreeHead)
    except (msgspec.MsgspecError, ValueError, RecursionError):
        raise Malformed("is not a signed tree head") from None
    return _head(sth.tree_size, sth.sha256_root_hash)


def parse_checkpoint(body: bytes) -> Head:
    lines = _CHECKPOINT.match(body)
    if lines is None:
        raise Malformed("is not a checkpoint")
    return _head(int(lines[2]), base64.b64decode(lines[3]))


def _head(size: int, root: bytes) -> Head:
    if not 0 <= size <= _MAX_SIZE:
        raise Malformed(f"claims a tree of {size} entries")
    return Head(size, root)
