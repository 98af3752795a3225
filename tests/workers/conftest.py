import threading

import pytest

from ctingest_demo.server import Reply


@pytest.fixture
def big(serve):
    """The smallest log that is worth two workers."""
    return lambda **options: serve(8192, **options)


def is_for_a_second_half(request):
    return request.kind == "entries" and request.indexes[0] % 2048 >= 1024


@pytest.fixture
def half_served(big):
    """A log that fails the requests for the second half of each task, until released.

    If they hung, they would hold all of a worker's connections, and keep out its other requests.
    """
    log, released = big(page_size=512), threading.Event()

    def fail(request, _):
        is_held_back = is_for_a_second_half(request) and not released.is_set()
        return Reply(status=503) if is_held_back else None

    log.fault, log.release = fail, released.set
    return log


@pytest.fixture
def stalled(big):
    """A log that leaves the requests for the second half of each task hanging."""
    log, released = big(page_size=512), threading.Event()

    def hang(request, _):
        if is_for_a_second_half(request):
            released.wait(100)

    log.fault = hang
    yield log
    released.set()
