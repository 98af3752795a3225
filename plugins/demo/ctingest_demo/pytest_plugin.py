"""Offers the loopback log to the tests of anyone who has ctingest installed."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack
from typing import Any

import pytest


@pytest.fixture
def loopback_log() -> Iterator[Callable[..., Any]]:
    """Starts a `ctingest_demo.log.LoopbackLog`, with its arguments, for the length of the test."""
    from ctingest_demo.log import LoopbackLog

    with ExitStack() as stack:
        yield lambda *args, **options: stack.enter_context(LoopbackLog(*args, **options))
