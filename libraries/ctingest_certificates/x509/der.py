"""A minimal ASN.1 parser that reads what it can of damaged bytes, and never raises."""

from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache
from itertools import islice
from typing import Concatenate, ParamSpec, TypeVar

P = ParamSpec("P")
T = TypeVar("T")

BOOLEAN, INTEGER, BIT_STRING, OCTET_STRING, OID = 0x01, 0x02, 0x03, 0x04, 0x06
UTC_TIME, GENERALIZED_TIME, SEQUENCE, SET = 0x17, 0x18, 0x30, 0x31

# Both bound the work that hostile bytes can cause. What lies beyond either counts as damage.
MAX_DEPTH = 16
MAX_ELEMENTS = 1 << 16

CONSTRUCTED = 0x20
DAMAGE = -1
"""The tag of an empty element that stands for bytes which do not fit."""

Element = tuple[int, bytes]
"""A tag, and the content that follows the length."""


def cached_if_short(read: Callable[Concatenate[bytes, P], T]) -> Callable[Concatenate[bytes, P], T]:
    """For parts that many certificates have in common. Long ones could fill the memory."""
    cached: Callable[..., T] = lru_cache(maxsize=4096)(read)

    def call(content: bytes, /, *more: P.args, **named: P.kwargs) -> T:
        return (cached if len(content) < 1024 else read)(content, *more, **named)

    return call


def walk(data: bytes) -> Iterator[Element]:
    """The elements in `data`, with no limit. If they do not fill it exactly, `DAMAGE` follows."""
    at, end = 0, len(data)
    while at + 1 < end:
        tag, length = data[at], data[at + 1]
        at += 2
        if length == 0x80:
            stop = _end_of_indefinite(data, at)
            yield tag, data[at:stop]
            at = stop + 2
            continue
        if length > 0x80:
            start = at + length - 0x80
            at, length = start, int.from_bytes(data[at:start])
        # A truncated container still has usable first elements. A truncated value does not.
        if at + length <= end or tag & CONSTRUCTED:
            yield tag, data[at : at + length]
        at += length
    if at != end:
        yield DAMAGE, b""


def checked_elements(data: bytes) -> list[Element]:
    """The elements in `data`, and then `DAMAGE` unless they are all that it has."""
    found = list(islice(walk(data), MAX_ELEMENTS + 1))
    if len(found) > MAX_ELEMENTS:
        found[-1] = DAMAGE, b""
    return found


def tags_in(data: bytes) -> list[int]:
    return [tag for tag, _ in checked_elements(data)]


def elements(data: bytes) -> list[Element]:
    """The elements in `data`, up to the first that cannot be read."""
    found = checked_elements(data)
    return found[:-1] if found and found[-1][0] == DAMAGE else found


def first(data: bytes, tag: int = SEQUENCE) -> bytes:
    """The content of the first element, if it has this tag."""
    kind, content = next(walk(data), (DAMAGE, b""))
    return content if kind == tag else b""


def _end_of_indefinite(data: bytes, at: int) -> int:
    """Where the two zero bytes are that close a BER element with no stated length."""
    depth = 1
    for _ in range(MAX_ELEMENTS):
        if at + 1 >= len(data) or depth > MAX_DEPTH:
            break
        tag, length = data[at], data[at + 1]
        if tag == length == 0:
            depth -= 1
            if depth == 0:
                return at
        elif length == 0x80:
            depth, length = depth + 1, 0
        elif length > 0x80:
            width = length - 0x80
            length = width + int.from_bytes(data[at + 2 : at + 2 + width])
        at += 2 + length
    return len(data)


def encode(tag: int, content: bytes) -> bytes:
    size = len(content)
    if size < 0x80:
        return bytes((tag, size)) + content
    width = (size.bit_length() + 7) // 8
    return bytes((tag, 0x80 + width)) + size.to_bytes(width) + content


def join(parts: Iterable[Element]) -> bytes:
    return b"".join([encode(tag, content) for tag, content in parts])


def oid(text: str) -> bytes:
    """The content bytes of a dotted object identifier."""
    top, second, *rest = map(int, text.split("."))
    content = bytearray()
    for arc in (top * 40 + second, *rest):
        shifts = range((max(arc.bit_length(), 1) - 1) // 7 * 7, -1, -7)
        content += bytes(arc >> shift & 0x7F | (0x80 if shift else 0) for shift in shifts)
    return bytes(content)


def dotted(content: bytes) -> str:
    """The reverse of `oid`. One of over 128 bytes gives ""."""
    arcs, arc = [], 0
    for byte in content if len(content) <= 128 else b"":
        arc = arc << 7 | byte & 0x7F
        if byte < 0x80:
            arcs.append(arc)
            arc = 0
    if not arcs:
        return ""
    top = min(arcs[0] // 40, 2)
    return ".".join(map(str, (top, arcs[0] - 40 * top, *arcs[1:])))
