"""Locks for a store that has none: a lease is a file that its holder keeps rewriting.

To take one, write your own file and then list the others. Of two that do so at once, at least one
sees the other, and gives way.
"""

import hashlib
import os
import random
import socket
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path

from ctingest import Error
from ctingest_delta_sink.storage.base import OURS, Store

LIFETIME = 120.0

_RENEWED_EVERY = 15.0
# For each store, when each lease of this process was last renewed.
_renewed: dict[str, dict[str, float]] = {}


@contextmanager
def hold(store: Store, name: str, *, shared: bool, wait: bool) -> Iterator[bool]:
    folder = f"{OURS}/locks/{name}"
    own = f"{'shared' if shared else 'alone'}-{_machine()}-{os.getpid()}-{uuid.uuid4().hex}"
    path, ours, ended = f"{folder}/{own}", _renewed.setdefault(str(store), {}), threading.Event()

    def renew() -> None:
        while not ended.wait(_RENEWED_EVERY):
            with suppress(Error):
                began = time.time()
                store.publish(path, b"")
                # A lease that has lapsed stays lapsed: anything may have happened meanwhile.
                ours[path] = began if began - ours[path] < LIFETIME else 0

    keeper = threading.Thread(target=renew, daemon=True)
    try:
        while not (got := _take(store, folder, own)) and wait:
            time.sleep(random.uniform(0.05, 0.3))
        if got:
            ours[path] = time.time()
            keeper.start()
        yield got
    finally:
        ended.set()
        if keeper.is_alive():
            keeper.join()
        ours.pop(path, None)
        with suppress(Error):  # it will expire
            store.delete([path])


def is_held(store: Store, name: str) -> bool:
    found = store.stats(f"{OURS}/locks/{name}").items()
    return any(n.startswith("alone") and _is_live(n, time.time() - s.modified) for n, s in found)


def require_all(store: Store) -> None:
    # A follower's own lease only shows that it is alive, and guards no write.
    guards = [
        at for path, at in _renewed.get(str(store), {}).copy().items() if "/follower-" not in path
    ]
    if any(time.time() - at > LIFETIME * 0.75 for at in guards):
        raise Error(f"our lease on {store} ran out; run the command again, which checks the table")


def _take(store: Store, folder: str, own: str) -> bool:
    store.publish(f"{folder}/{own}", b"")
    found = store.stats(folder)
    # Ages go by the store's clock alone.
    now = found.pop(own).modified if own in found else time.time()
    live = {name for name, stat in found.items() if _is_live(name, now - stat.modified)}
    got = not any(own.startswith("alone") or name.startswith("alone") for name in live)
    store.delete(f"{folder}/{name}" for name in [*(found.keys() - live), *[own] * (not got)])
    return got


def _is_live(name: str, age: float) -> bool:
    """A holder on this machine is known to be dead as soon as its process is."""
    _, machine, process, *_ = [*name.split("-"), "", ""]
    if machine == _machine() and process.isdecimal():
        try:
            os.kill(int(process), 0)
        except ProcessLookupError:
            return False
        except PermissionError:
            pass
    return age < LIFETIME


@cache
def _machine() -> str:
    """The same for two processes only if a process id means the same to both."""
    try:
        identity = Path("/proc/sys/kernel/random/boot_id").read_text() + os.readlink(
            "/proc/self/ns/pid"
        )
    except OSError:
        identity = f"{socket.gethostname()} {uuid.getnode()}"
    return hashlib.sha256(identity.encode()).hexdigest()[:12]
