"""Workers as child processes, each connected by a socket."""

import math
import os
import socket
import subprocess
import sys
from contextlib import suppress
from multiprocessing.connection import Connection
from pathlib import Path

from ctingest import Error, disk

# Starting a worker costs as much as 20,000 entries. With --workers, the threshold is lower.
_ENTRIES_PER_WORKER, _ENTRIES_PER_REQUESTED_WORKER = 1 << 17, 1 << 12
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

    def workers_for(self, entries: int) -> int:
        if self._requested:
            return min(self._requested, entries // _ENTRIES_PER_REQUESTED_WORKER)
        return min(cores(), entries // _ENTRIES_PER_WORKER)

    def start(self) -> "SocketLink":
        # A new interpreter, since deltalake does not survive a fork.
        try:
            ours, theirs = socket.socketpair()
            with theirs:
                child = subprocess.Popen(
                    [sys.executable, "-Pc", _PROGRAM, str(theirs.fileno()), *sys.path],
                    stdin=subprocess.DEVNULL,
                    stdout=subprocess.DEVNULL,
                    pass_fds=[theirs.fileno()],
                )
        except OSError as error:
            raise Error(
                f"cannot start a worker: {error.strerror}",
                remedy=disk.remedy_for(error, "lower --workers"),
            ) from None
        return SocketLink(ours, f"process {child.pid}", child)

    def close(self) -> None:
        """Each process ends when its link is closed."""


class SocketLink:
    def __init__(
        self, end: socket.socket, name: str, child: "subprocess.Popen[bytes] | None" = None
    ) -> None:
        self.name, self._socket, self._child = name, end, child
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
        if self._child:
            with suppress(subprocess.TimeoutExpired):
                self._child.wait(5)
            self._child.kill()
            self._child.wait()
        self._socket.close()


def work(descriptor: int) -> None:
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
