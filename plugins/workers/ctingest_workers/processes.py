"""Workers as child processes, each at the end of a socket."""

import math
import os
import socket
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

from ctingest import Error

# A worker costs about as much to start as 20,000 entries. One that was asked for needs less excuse.
_ENTRIES_FOR_A_WORKER, _ENTRIES_IF_ASKED = 1 << 17, 1 << 12
# Signals are the driver's to answer: it stops its workers once they have handed in what they hold.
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

    def __init__(self, asked: int | None) -> None:
        self._asked = asked

    def workers_for(self, entries: int) -> int:
        if self._asked:
            return min(self._asked, entries // _ENTRIES_IF_ASKED)
        return min(cores(), entries // _ENTRIES_FOR_A_WORKER)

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
            raise Error(f"cannot start a worker: {error.strerror}; lower --workers") from None
        return SocketLink(ours, f"process {child.pid}", child)

    def close(self) -> None:
        """Each process has ended with its link."""


class SocketLink:
    """Each message has its length before it, in eight bytes."""

    def __init__(
        self, end: socket.socket, name: str, child: "subprocess.Popen[bytes] | None" = None
    ) -> None:
        self.name, self._socket, self._child = name, end, child

    def send(self, data: bytes) -> None:
        try:
            self._socket.sendall(len(data).to_bytes(8) + data)
        except OSError:
            raise EOFError from None

    def receive(self) -> bytes:
        return self._read(int.from_bytes(self._read(8)))

    def close(self) -> None:
        with suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)
        if self._child:
            with suppress(subprocess.TimeoutExpired):
                self._child.wait(5)
            self._child.kill()
            self._child.wait()
        self._socket.close()

    def _read(self, size: int) -> bytes:
        parts = []
        with suppress(OSError):
            while size and (part := self._socket.recv(size, socket.MSG_WAITALL)):
                parts.append(part)
                size -= len(part)
        if size:
            raise EOFError
        return b"".join(parts)


def work(descriptor: int) -> None:
    from ctingest.worker import serve

    serve(SocketLink(socket.socket(fileno=descriptor), "the driver"), owns_process=True)


def cores() -> int:
    """Those that this process may use. A container often has a quota of fewer than it sees."""
    found = (
        len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    )
    with suppress(OSError, ValueError):
        quota, period = map(int, Path("/sys/fs/cgroup/cpu.max").read_text().split())
        return min(found, math.ceil(quota / period))
    return found
