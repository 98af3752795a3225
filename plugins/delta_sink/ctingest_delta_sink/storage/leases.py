"""Locks for a store that has none: a lease is a file that its holder keeps rewriting.

To acquire one, write your own file and then list the others. Of two that do so at once, at least
one sees the other, and backs off.
"""

import math
import os
import socket
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import cache
from pathlib import Path

from ctingest import Error, disk
from ctingest_delta_sink.storage.base import OURS, Store

LIFETIME = 120.0

_EXCLUSIVE = "alone"
_RENEWAL_INTERVAL = 15.0
# For each store, when each lease of this process was last renewed.
_renewed: dict[str, dict[str, float]] = {}


def hold(store: Store, name: str, *, shared: bool, wait: bool) -> AbstractContextManager[bool]:
    folder = f"{OURS}/locks/{name}"
    own = f"{'shared' if shared else _EXCLUSIVE}-{_machine()}-{os.getpid()}-{uuid.uuid4().hex}"
    path, renewed_at, ended = (
        f"{folder}/{own}",
        _renewed.setdefault(str(store), {}),
        threading.Event(),
    )

    def renew() -> None:
        while not ended.wait(_RENEWAL_INTERVAL):
            with suppress(Error):
                began = time.time()
                store.publish(path, b"")
                # An expired lease stays expired, since another process may have held the lock.
                renewed_at[path] = began if began - renewed_at[path] < LIFETIME else 0

    @contextmanager
    def try_lock() -> Iterator[bool]:
        renewer = threading.Thread(target=renew, daemon=True)
        try:
            if acquired := _try_acquire(store, folder, own):
                renewed_at[path] = time.time()
                renewer.start()
            yield acquired
        finally:
            if renewer.is_alive():
                ended.set()
                renewer.join()
            renewed_at.pop(path, None)
            with suppress(Error):  # it will expire
                store.delete([path])

    return disk.wait_for_lock(try_lock, timeout=math.inf if wait else 0)


def is_held(store: Store, name: str) -> bool:
    found = store.stats(f"{OURS}/locks/{name}").items()
    return any(n.startswith(_EXCLUSIVE) and _is_live(n, store.now() - s.modified) for n, s in found)


def require_unexpired(store: Store) -> None:
    # A follower's own lease only shows that it is alive, and guards no write.
    guards = [
        at for path, at in _renewed.get(str(store), {}).copy().items() if "/follower-" not in path
    ]
    if any(time.time() - at > LIFETIME * 0.75 for at in guards):
        raise Error(
            f"our lease on {store} has expired",
            remedy="run the command again, which checks the table",
        )


def _try_acquire(store: Store, folder: str, own: str) -> bool:
    store.publish(f"{folder}/{own}", b"")
    found = store.stats(folder)
    # Ages are measured by the store's clock.
    now = found.pop(own).modified if own in found else store.now()
    live = {name for name, stat in found.items() if _is_live(name, now - stat.modified)}
    store.delete(f"{folder}/{name}" for name in found.keys() - live)
    return not any(own.startswith(_EXCLUSIVE) or name.startswith(_EXCLUSIVE) for name in live)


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
    return disk.short_hash(identity)[:12]
