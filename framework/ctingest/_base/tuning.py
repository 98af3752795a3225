"""Savings at the start and the end of a process that is all ours. `main` alone makes none."""

import ctypes
import gc
import os
import sys
from contextlib import suppress

_TRIM_THRESHOLD, _MMAP_THRESHOLD = -1, -3


class _NoPandas:
    def find_spec(self, name: str, path: object, target: object = None) -> None:
        if name == "pandas":
            raise ImportError(name)


def tune() -> None:
    # Importing makes many objects and no garbage, and batches of entries make few cycles.
    gc.set_threshold(100_000, 20, 20)
    # NumPy would start a thread for each core, for algebra that we never do.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # Arrow's allocator would give a file's memory back just before the next file needs it.
    os.environ.setdefault("MIMALLOC_PURGE_DELAY", "5000")
    # glibc gives each large block back at once, and each page of the next then costs a fault.
    with suppress(AttributeError):
        for setting, size in ((_MMAP_THRESHOLD, 32 << 20), (_TRIM_THRESHOLD, 128 << 20)):
            ctypes.CDLL(None).mallopt(setting, size)


def block_pandas_import() -> None:
    """pyarrow takes a third of a second to import pandas, just to see that a list is no Series.

    It remembers a failure, so we let it fail once. Not for a process that may use pandas.
    """
    if "pandas" in sys.modules:
        return
    import pyarrow as pa

    sys.meta_path.insert(0, finder := _NoPandas())
    try:
        pa.array([])
    finally:
        sys.meta_path.remove(finder)


def freeze_gc() -> None:
    """Nothing is worth collecting just before the exit."""
    gc.freeze()
