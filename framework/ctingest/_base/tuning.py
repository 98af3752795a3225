"""Process-wide tuning, for the `ctingest` program and its workers. The library never does this."""

import ctypes
import gc
import os
import resource
import sys
from contextlib import suppress

from ctingest._base.redaction import mask_tracebacks

# The parameters of glibc's mallopt.
_TRIM_THRESHOLD, _MMAP_THRESHOLD, _ARENA_MAX = -1, -3, -8
# Enough for the most connections that a source opens, and under the most that macOS allows.
_OPEN_FILES = 8192


class _PandasBlocker:
    def find_spec(self, name: str, path: object, target: object = None) -> None:
        if name == "pandas":
            raise ImportError(name)


def tune() -> None:
    # Imports create many objects and no garbage, and batches of entries create few cycles.
    gc.set_threshold(100_000, 20, 20)
    # NumPy would start a thread for each core, for linear algebra that we never do.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # Arrow's allocator would release one file's memory just before the next file needs it.
    os.environ.setdefault("MIMALLOC_PURGE_DELAY", "5000")
    # glibc releases each large block at once, so every page of the next one costs a page fault.
    with suppress(AttributeError):
        for parameter, size in ((_MMAP_THRESHOLD, 32 << 20), (_TRIM_THRESHOLD, 128 << 20)):
            ctypes.CDLL(None).mallopt(parameter, size)
    _raise_open_file_limit()
    mask_tracebacks()


def share_one_heap() -> None:
    """For a process that runs for good. Call it before pyarrow is imported.

    By default, Arrow and each thread keep the memory that they have freed to themselves, so such a
    process holds the sum of their peaks. Its threads seldom allocate at the same time.
    """
    os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")
    with suppress(AttributeError):
        ctypes.CDLL(None).mallopt(_ARENA_MAX, 1)


def _raise_open_file_limit() -> None:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = _OPEN_FILES if hard == resource.RLIM_INFINITY else min(_OPEN_FILES, hard)
    if soft != resource.RLIM_INFINITY and soft < wanted:
        with suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))


def block_pandas_import() -> None:
    """Save the third of a second that pyarrow spends importing pandas to check argument types.

    pyarrow remembers a failed import, so it is made to fail once. pyarrow cannot use pandas after.
    """
    if "pandas" in sys.modules:
        return
    import pyarrow as pa

    sys.meta_path.insert(0, finder := _PandasBlocker())
    try:
        pa.array([])
    finally:
        sys.meta_path.remove(finder)


def freeze_gc() -> None:
    """Skip the garbage collection at exit."""
    gc.freeze()


def separate_stderr() -> None:
    """Give `sys.stderr` its own descriptor, so that a plugin can silence a native library on 2."""
    if sys.stderr is not None:
        descriptor, encoding = os.dup(2), sys.stderr.encoding
        sys.stderr = os.fdopen(descriptor, "w", 1, encoding, errors="backslashreplace")
