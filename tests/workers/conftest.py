import threading
from functools import cache

import pytest

from ctingest_demo.certificates import make_entries


@cache
def _entries(tiled):
    return make_entries(8192, tiled=tiled)


@pytest.fixture
def big(serve):
    """The smallest log that is worth two workers."""
    return lambda tiled=False, **options: serve(_entries(tiled), tiled=tiled, **options)


@pytest.fixture
def stalled(big):
    """A log that leaves the requests for the second half of each task hanging, until released."""
    log, released = big(page_size=512), threading.Event()

    def hang(request, _):
        if request.kind == "entries" and request.indexes[0] % 2048 >= 1024:
            released.wait(100)

    log.fault, log.release = hang, released.set
    yield log
    released.set()
