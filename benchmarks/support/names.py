"""Any number of names, made from real ones."""

import gzip
import re
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

LARGE_DOMAIN = "large-customer.example"

# A cut in the middle of the label before the last, or before a suffix such as com.ar.
_HALVES = re.compile(r"(.*?)([^.]+)((?:\.(?:com?|org|net|gov|edu))?\.[^.]+)")


def read_names(path: Path) -> list[str]:
    return gzip.decompress(path.read_bytes()).decode().split()


class Names:
    """Joins the start of one real name to the end of another, as there are too few real ones."""

    def __init__(self, path: Path) -> None:
        parts = filter(None, map(_HALVES.fullmatch, read_names(path)))
        cuts = [
            (p[1] + p[2][: len(p[2]) // 2 + 1], p[2][len(p[2]) // 2 + 1 :] + p[3]) for p in parts
        ]
        self._starts, self._ends = map(pa.array, zip(*cuts, strict=True))

    def of(self, certificates: np.ndarray) -> pa.ListArray:
        """1.4 names for each, as in real logs. The same numbers give the same names.

        One certificate in 200 is under the large domain.
        """
        mixed = certificates.astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15)
        start, end = ((mixed >> np.uint64(shift)) % np.uint64(len(self._ends)) for shift in (8, 36))
        first = pc.binary_join_element_wise(self._starts.take(start), self._ends.take(end), "")
        hosts = pc.binary_join_element_wise(pc.cast(certificates, pa.string()), LARGE_DOMAIN, ".")
        first = pc.if_else(certificates % 200 == 0, hosts, first)
        second = pc.binary_join_element_wise(
            pc.if_else(certificates % 2 == 0, "*", "mail"), first, "."
        )
        counts = 1 + (certificates % 5 < 2)
        rows = np.repeat(np.arange(len(counts)), counts)
        is_second = np.r_[False, np.diff(rows) == 0]
        names = pa.concat_arrays([first, second]).take(rows + is_second * len(counts))
        return pa.ListArray.from_arrays(np.r_[0, counts.cumsum()].astype(np.int32), names)
