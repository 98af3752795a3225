"""Workers on a Dask cluster. Each is one long task, linked to the driver by two queues."""

import logging
import threading
import uuid
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import ExitStack, closing, contextmanager, suppress
from importlib import import_module
from importlib.metadata import version
from typing import Any

import distributed

from ctingest import Error, FatalError, UsageError, __version__

_END = b""
_CHECK_INTERVAL = 0.5


class Cluster:
    is_local = False

    def __init__(self, address: str, connect_timeout: float) -> None:
        self._address, self._connect_timeout = address, connect_timeout
        self._links: dict[str, QueueLink] = {}
        self._starting: set[str] = set()
        self._choosing = threading.Lock()
        with ExitStack() as stack:
            stack.enter_context(_dask_logging_off())
            self._client = stack.enter_context(closing(_connect(address, connect_timeout)))
            self._resources = stack.pop_all()

    def workers_for(self, entries: int) -> int:
        with self._wrapping_errors():
            with suppress(TimeoutError):
                self._client.wait_for_workers(1, self._connect_timeout)
            if not (workers := self._client.nthreads()):
                raise Error(f"the scheduler {self._address} has no workers", remedy="start some")
        return len(workers)

    def start(self) -> "QueueLink | None":
        with self._wrapping_errors():
            with self._choosing:
                taken = self._starting | {
                    name for name, link in self._links.items() if link.is_open
                }
                free = [worker for worker in self._client.nthreads() if worker not in taken]
                if not free:
                    return None
                self._starting.add(worker := free[0])
            # Outside the lock, since a silent worker keeps us waiting until Dask gives up on it.
            link = None
            try:
                link = self._link_to(worker)
            finally:
                with self._choosing:
                    self._starting.remove(worker)
                    if link:
                        self._links[worker] = link
        return link

    def close(self) -> None:
        self._resources.close()

    def _link_to(self, worker: str) -> "QueueLink | None":
        """None if the worker cannot be reached."""
        client, name = self._client, f"ctingest-{uuid.uuid4().hex}"
        found = client.run(version, "ctingest", workers=[worker], on_error="return").get(worker)
        if found is None or isinstance(found, OSError):
            return None
        if found != __version__:
            has = "no ctingest" if isinstance(found, Exception) else f"ctingest {found}"
            raise FatalError(
                f"the worker {worker} has {has}", remedy=f"install ctingest {__version__} there"
            )

        def run() -> None:
            # Nested, so that it is pickled by value, and the scheduler needs no ctingest.
            import_module("ctingest_workers.cluster").work(name)

        up, down = (distributed.Queue(f"{name}-{way}", client) for way in ("up", "down"))
        task = client.submit(run, key=name, workers=[worker], retries=0)
        return QueueLink(worker, up, down, lambda: not task.done() and worker in client.nthreads())

    @contextmanager
    def _wrapping_errors(self) -> Iterator[None]:
        try:
            yield
        except Error:
            raise
        except Exception as error:
            raise Error(
                f"the scheduler {self._address} failed: {error}",
                remedy="fix that, and run the command again",
            ) from None


def _connect(address: str, connect_timeout: float) -> Any:
    """Dask's own timeout does not cover a port that accepts and then speaks another protocol."""
    client: Future[Any] = Future()

    def attempt() -> None:
        try:
            client.set_result(
                distributed.Client(address, timeout=connect_timeout, set_as_default=False)
            )
        except Exception as error:
            client.set_exception(error)

    threading.Thread(target=attempt, daemon=True).start()
    try:
        return client.result(connect_timeout + 5)
    except (ValueError, TypeError) as error:
        raise UsageError(
            f"cannot use --scheduler {address}: {error}", remedy="give tcp://HOST:PORT"
        ) from None
    except Exception:
        raise Error(f"no Dask scheduler answers at {address}", remedy="check --scheduler") from None


@contextmanager
def _dask_logging_off() -> Iterator[None]:
    """Its warnings come with tracebacks, and those that matter also reach us as exceptions."""
    loggers = [logging.getLogger(name) for name in ("distributed", "distributed.client", "tornado")]
    with ExitStack() as stack:
        for logger in loggers:
            stack.callback(logger.setLevel, logger.level)
            logger.setLevel(logging.CRITICAL + 1)
        yield


class QueueLink:
    def __init__(self, name: str, inbox: Any, outbox: Any, is_alive: Callable[[], bool]) -> None:
        self.name, self._inbox, self._outbox = name, inbox, outbox
        self._ended = threading.Event()
        threading.Thread(target=self._watch, args=[is_alive], daemon=True).start()

    @property
    def is_open(self) -> bool:
        return not self._ended.is_set()

    def send(self, data: bytes) -> None:
        try:
            self._outbox.put(data)
        except Exception:
            raise EOFError from None

    def receive(self) -> bytes:
        # With no timeout, as the scheduler logs each as an error. `_watch` ends the wait.
        with suppress(Exception):
            if data := self._inbox.get():
                return bytes(data)
        raise EOFError

    def close(self) -> None:
        self._ended.set()
        for queue in (self._outbox, self._inbox):
            with suppress(Exception):
                queue.put(_END)
                queue.close()

    def _watch(self, is_alive: Callable[[], bool]) -> None:
        with suppress(Exception):
            while not self._ended.wait(_CHECK_INTERVAL) and is_alive():
                pass
            if self.is_open:
                self._inbox.put(_END)


def work(name: str) -> None:
    """Runs on a worker. If the driver dies, the scheduler cancels the task, which ends the link."""
    from ctingest.worker import serve

    worker, client = distributed.get_worker(), distributed.get_client()
    up, down = (distributed.Queue(f"{name}-{way}", client) for way in ("up", "down"))
    # Dask runs a task again if its worker comes back at the same address. We need a new link.
    if (began := distributed.Event(name, client)).is_set():
        return
    began.set()
    try:
        serve(
            QueueLink("the driver", down, up, lambda: worker.state.tasks[name].state != "cancelled")
        )
    finally:
        began.clear()
