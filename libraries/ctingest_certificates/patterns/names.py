"""How a name in a certificate is read. A malformed one may be read in two ways."""

import re
import unicodedata
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

Positions = NDArray[np.intp]

_DOTS = re.compile("[.\u3002]")
# A table has a control character as its escape, unless another program wrote it.
_ESCAPED_SPACE = re.compile(r"\\x0[9a-d]")
_END_OF_HOST = re.compile(r"/|\\x00")
_SCHEME = re.compile(r"^https?://", re.IGNORECASE)
_PORT = re.compile(r"^([^:]+):[0-9]{1,5}$")


def to_unicode(name: str) -> str:
    """One spelling for a name, whatever its case, its trailing dot or its punycode."""
    labels = _DOTS.split(unicodedata.normalize("NFKC", name).lower())
    decoded = (_decoded(s) if s.startswith("xn--") and len(s) < 64 else s for s in labels)
    return ".".join(decoded).removesuffix(".")


# Python's codec is slow, and a certificate comes once for each log.
@lru_cache(maxsize=1 << 14)
def _decoded(label: str) -> str:
    """Irregular punycode is left as it is, or `to_ascii` would turn it into another name."""
    with suppress(UnicodeError):
        text = (code := label[4:].encode()).decode("punycode")
        is_normal = text == unicodedata.normalize("NFKC", text).lower()
        is_label = text.isprintable() and not (text.isascii() or _DOTS.search(text))
        if is_normal and is_label and text.encode("punycode") == code:
            return text
    return label


def to_ascii(name: str) -> str:
    labels = to_unicode(name).split(".")
    return ".".join(
        s if s.isascii() or len(s) > 64 else "xn--" + s.encode("punycode").decode() for s in labels
    )


def without_port(host: str) -> str:
    return _PORT.sub(r"\1", host)


def readings_of(name: str) -> list[str]:
    """The whole name, and the host in it, in lower case and punycode."""
    whole = name.replace("\0", r"\x00")
    bare = _SCHEME.sub("", _ESCAPED_SPACE.sub(" ", whole).strip())
    host = without_port(_END_OF_HOST.split(bare, maxsplit=1)[0].strip())
    spelled = (text.lower() if text.isascii() else to_ascii(text) for text in (whole, host))
    return list(dict.fromkeys(text.rstrip(".") for text in spelled))


def fixed_suffix(reading: str) -> str | None:
    """For a reading with a wildcard other than a leading `*.`: the labels after the last one."""
    labels = reading.split(".")
    last = max((at for at, label in enumerate(labels) if label == "?" or "*" in label), default=-1)
    is_regular = last == -1 or (last == 0 and reading.startswith("*."))
    return None if is_regular else ".".join(labels[last + 1 :])


@dataclass(frozen=True)
class Readings:
    """The readings of an array of names. Nearly every name is its own, but for its case."""

    lowered: pa.Array
    is_plain: NDArray[np.bool_]
    """For each name, whether it is its own only reading, and has no irregular wildcard."""
    others: pa.Array
    """The readings of the names that are not plain."""
    origins: Positions
    """For each of those, the position of its name."""
    is_irregular: NDArray[np.bool_]
    """For each of those, whether it has a `fixed_suffix`."""

    @classmethod
    def of(cls, names: pa.Array) -> Self:
        lowered = pc.ascii_lower(names.cast(pa.string()).fill_null(""))
        is_plain = _are_plain(lowered)
        (odd,) = (~is_plain).nonzero()
        read = [readings_of(name) for name in lowered.take(odd).to_pylist()]
        others = [text for texts in read for text in texts]
        origins = np.repeat(odd, np.array([len(texts) for texts in read], np.intp))
        is_irregular = np.array([fixed_suffix(text) is not None for text in others], bool)
        return cls(lowered, is_plain, pa.array(others, pa.string()), origins, is_irregular)


def contents(texts: pa.Array) -> tuple[NDArray[np.int32], NDArray[np.uint8]]:
    """Where each string starts, and then where the last one ends, in the bytes of all."""
    if not len(texts):
        return np.zeros(1, np.int32), np.empty(0, np.uint8)
    _, offsets, data = texts.buffers()
    edges = np.frombuffer(offsets, np.int32)[texts.offset : texts.offset + len(texts) + 1]
    return edges - edges[0], np.frombuffer(data, np.uint8)[edges[0] : edges[-1]]


def containing(texts: pa.Array, needle: str) -> Positions:
    """The strings that may contain some text. This is several times quicker than Arrow's search."""
    (edges, data), wanted = contents(texts), needle.encode()
    if not wanted:
        return np.arange(len(texts))
    last = len(wanted) - 1
    (found,) = (
        (data[: max(len(data) - last, 0)] == wanted[0]) & (data[last:] == wanted[last])
    ).nonzero()
    for at in range(1, last):
        found = found[data[found + at] == wanted[at]]
    return np.unique(edges.searchsorted(found, "right") - 1)


def _are_plain(lowered: pa.Array) -> NDArray[np.bool_]:
    """It works on the bytes of all the names at once, as a scan spends most of its time here."""
    edges, data = contents(lowered)
    if not len(data):
        return np.ones(len(lowered), bool)
    # Bytes wrap around, so one comparison checks both ends of a range.
    is_odd = (data - ord("a") >= 26) & (data - ord("-") > ord("9") - ord("-")) & (data != ord("_"))
    is_odd |= data == ord("/")
    starts = edges[:-1][np.diff(edges) > 1]
    stars = starts[data.take(starts) == ord("*")]
    is_odd[stars[data[stars + 1] == ord(".")]] = False
    is_plain = data.take(edges[1:] - 1) != ord(".")
    is_plain[edges.searchsorted(is_odd.nonzero()[0], "right") - 1] = False
    return np.asarray(is_plain)
