"""Workers on this machine, each connected by a socket: child processes, and a thread."""

import math
import os
import socket
import subprocess
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from multiprocessing.connection import Connection
from pathlib import Path

from ctingest import Error, disk

# Starting a worker costs as much as 20,000 entries. With --workers, the threshold is lower.
_ENTRIES_PER_WORKER, _ENTRIES_PER_REQUESTED_WORKER = 1 << 17, 1 << 12
_EXIT_TIMEOUT = 5.0
# Only the driver handles signals. It stops its workers once they have written what they fetched.
_PROGRAM = """
import signal, sys
for number in (signal.SIGINT, signal.SIGTERM):
    signal.signal(number, signal.SIG_IGN)
sys.path[:] = sys.argv[2:]
from ctingest_workers.processes import work
work(int(sys.argv[1]))
"""


class Processes:
    is_local = True

    def __init__(self, requested: int | None) -> None:
        self._requested = requested
        self._thread_slot = threading.Lock()

    def workers_for(self, entries: int) -> int:
        if self._requested:
            return min(self._requested, entries // _ENTRIES_PER_REQUESTED_WORKER)
        return min(cores(), entries // _ENTRIES_PER_WORKER)

    def start(self) -> "SocketLink":
        try:
            ours, theirs = socket.socketpair()
            # The driver is mostly idle, and has already paid for its imports.
            if not self._requested and self._thread_slot.acquire(blocking=False):
                return _start_thread(ours, theirs)
            return _start_process(ours, theirs)
        except OSError as error:
            raise Error(
                f"cannot start a worker: {error.strerror}",
                remedy=disk.remedy_for(error, "lower --workers"),
            ) from None

    def close(self) -> None:
        """Each worker ends when its link is closed."""


class SocketLink:
    def __init__(
        self, end: socket.socket, name: str, wait_for_exit: Callable[[], None] | None = None
    ) -> None:
        self.name, self._socket, self._wait_for_exit = name, end, wait_for_exit
        end.setblocking(True)
        # It has its own descriptor, which stays open for as long as another thread may use it.
        self._connection = Connection(os.dup(end.fileno()))

    def send(self, data: bytes) -> None:
        try:
            self._connection.send_bytes(data)
        except OSError:
            raise EOFError from None

    def receive(self) -> bytes:
        try:
            return self._connection.recv_bytes()
        except OSError:
            raise EOFError from None

    def close(self) -> None:
        with suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)
        if self._wait_for_exit:
            self._wait_for_exit()
        self._socket.close()


def _start_thread(ours: socket.socket, theirs: socket.socket) -> SocketLink:
    from ctingest.worker import serve

    thread = threading.Thread(target=serve, args=[SocketLink(theirs, "the driver")], daemon=True)
    thread.start()
    return SocketLink(ours, "in the driver's process", partial(thread.join, _EXIT_TIMEOUT))


def _start_process(ours: socket.socket, theirs: socket.socket) -> SocketLink:
    # A new interpreter, since deltalake does not survive a fork.
    with theirs:
        child = subprocess.Popen(
            [sys.executable, "-Pc", _PROGRAM, str(theirs.fileno()), *sys.path],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            pass_fds=[theirs.fileno()],
            # Huge pages for glibc's heap save a worker most of its page faults.
            env={"GLIBC_TUNABLES": "glibc.malloc.hugetlb=1", **os.environ},
        )

    def wait_for_exit() -> None:
        with suppress(subprocess.TimeoutExpired):
            child.wait(_EXIT_TIMEOUT)
        child.kill()
        child.wait()

    return SocketLink(ours, f"process {child.pid}", wait_for_exit)


def work(descriptor: int) -> None:
    # httpx imports click and rich for its own command line, unless that import fails.
    sys.modules["httpx._main"] = None  # type: ignore[assignment]
    from ctingest.worker import serve

    serve(SocketLink(socket.socket(fileno=descriptor), "the driver"), owns_process=True)


def cores() -> int:
    """The cores that this process may use. A container's quota is often fewer than it can see."""
    found = (
        len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    )
    with suppress(OSError, ValueError):
        quota, period = map(int, Path("/sys/fs/cgroup/cpu.max").read_text().split())
        return min(found, math.ceil(quota / period))
    return found
