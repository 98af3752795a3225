import threading

import pytest


@pytest.fixture
def big(serve):
    """The smallest log that is worth two workers."""
    return lambda **options: serve(8192, **options)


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
