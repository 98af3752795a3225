"""Calling deltalake, whose Rust code can panic."""

import os
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

from deltalake.exceptions import DeltaError

_redirecting = threading.Lock()


@contextmanager
def catching_panics() -> Iterator[None]:
    """Raise a panic as a `DeltaError`. Its own class cannot be imported, and is no `Exception`."""
    try:
        yield
    except BaseException as error:
        if type(error).__name__ != "PanicException":
            raise
        raise DeltaError(str(error)) from None


@contextmanager
def hiding_panic_messages() -> Iterator[None]:
    """Rust prints them to descriptor 2, which is only redirected if Python's messages avoid it."""
    with ExitStack() as stack:
        with suppress(OSError, AttributeError):
            if sys.stderr.fileno() != 2 and _redirecting.acquire(blocking=False):
                stack.callback(_redirecting.release)
                stack.callback(os.close, original := os.dup(2))
                stack.callback(os.dup2, original, 2)
                os.dup2(stack.enter_context(open(os.devnull, "wb")).fileno(), 2)
        yield
