"""The follower's side: it holds the port, and keeps a server running on it."""

import logging
import socket
from collections.abc import AsyncIterator, Callable, Iterator, Mapping
from contextlib import asynccontextmanager, contextmanager, suppress
from multiprocessing.connection import Pipe

import trio

from ctingest import Backoff, Check, Consumer, Error, Metric, Settings, UsageError
from ctingest.jobs import Job
from ctingest_serve.children import kill_child, settings_for_child, start_child
from ctingest_serve.command import check_exposure, is_wildcard, listen, url_of
from ctingest_serve.follower_link import Topic, answer_server
from ctingest_serve.service.process import Setup

logger = logging.getLogger("ctingest.serve")

_PROGRAM = """
from ctingest_serve.children import end_with_parent
end_with_parent()
from ctingest_serve.service.process import main
sys.exit(main(*map(int, sys.argv[1:])))
"""
_WATCH_SETTINGS = ("watchlist", "alerts", "no-table")
_RESTART_DELAYS = Backoff(0.25, 30)
# After a server has run for this long, the delays start again from the shortest.
_STABLE_SECONDS = 60.0
_SECONDS_TO_STOP = 8.0


class ServerSupervisor(Consumer):
    """It consumes no rows itself. The server reads the table, in a process of its own."""

    name = "the server"

    def __init__(self) -> None:
        self._listener: socket.socket
        self._may_start = trio.Event()
        self._problem: str | None = None
        self._restarts = 0

    @contextmanager
    def reserving(self, job: Job) -> Iterator[Mapping[str, object]]:
        settings = job.context.settings
        _check_settings(job)
        with listen(*settings["listen"]) as self._listener:
            yield self._link_for_alerts(settings)

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        async with trio.open_nursery() as nursery:
            nursery.start_soon(self._keep_running)
            yield
            nursery.cancel_scope.cancel()

    async def start(self) -> None:
        self._may_start.set()

    async def wait_until_due(self) -> None:
        await trio.sleep_forever()

    def metrics(self) -> Iterator[Metric]:
        yield Metric("serve_restarts_total", "Times that the server has ended", self._restarts)

    def problems(self) -> dict[str, str]:
        problem = self._problem
        return {self.name: problem} if problem else {}

    async def checks(self, job: Job) -> list[Check]:
        checks: list[Check] = []
        with Check.catching("server", checks):
            _check_settings(job)
            checks.append(_check_port(job.context.settings, has_follower=await job.has_follower()))
        return checks

    def _link_for_alerts(self, settings: Settings) -> dict[str, object]:
        """Only the operator knows the address of a proxy, or of a server on every interface."""
        host = settings["listen"][0]
        if settings["public"] or settings["allow-host"] or is_wildcard(host):
            return {}
        return {"server-url": url_of(host, self._listener).rstrip("/")}

    async def _keep_running(self) -> None:
        """Connections wait in the port's queue while there is no server."""
        await self._may_start.wait()
        failures = 0
        while True:
            began = trio.current_time()
            try:
                code = await self._run_server()
            except OSError as error:
                self._problem = f"cannot be started: {error.strerror}"
            else:
                self._problem = f"has exited with code {code}"
                if code < 0:
                    self._problem = f"was killed by signal {-code}"
            failures = 1 if trio.current_time() - began > _STABLE_SECONDS else failures + 1
            self._restarts += 1
            delay = _RESTART_DELAYS.delay(failures)
            logger.warning("the server %s (it is restarted in %g s)", self._problem, delay)
            await trio.sleep(delay)

    async def _run_server(self) -> int:
        ours, theirs = Pipe()
        with ours:
            with theirs:
                process = await start_child(_PROGRAM, [theirs.fileno(), self._listener.fileno()])

            def converse() -> None:
                with suppress(OSError):
                    ours.send(self._setup())
                answer_server(ours, self._answers())

            async with trio.open_nursery() as nursery:
                nursery.start_soon(_run_to_its_end, converse)
                try:
                    code = await process.wait()
                finally:
                    with trio.move_on_after(_SECONDS_TO_STOP, shield=True):
                        process.terminate()
                        await process.wait()
                    await kill_child(process)
        return code

    def _setup(self) -> Setup:
        context = self.host.job.context
        names = [*context.plugins.options_of("serving"), "retry-for"]
        names += [option.name for option in context.plugins.options if option.owner]
        if context.settings.get("watchlist"):
            names += _WATCH_SETTINGS
        level = logging.getLogger("ctingest").getEffectiveLevel()
        return Setup(settings_for_child(context, names), level)

    def _answers(self) -> dict[Topic, Callable[[], object]]:
        following = self.host.following
        # The consumers' metrics name the replicas and the channels, and count the alerts.
        with_consumers = not self.host.job.context.settings["public"]
        return {
            "ready": lambda: setattr(self, "_problem", None),
            "health": following.health,
            "metrics": lambda: [
                *following.metrics(),
                *(following.consumer_metrics() if with_consumers else ()),
            ],
        }


def _check_settings(job: Job) -> None:
    options = job.context.plugins.options
    ours = {option.name for option in options if option.topic == "serving" and not option.owner}
    for rival in (option for option in options if option.owner and option.name in ours):
        cause = f"plugin {rival.owner} has the option --{rival.name}, which the server needs"
        raise UsageError(cause, remedy=f"run `ctingest serve --no-plugin {rival.owner}` instead")
    check_exposure(job.context.settings)
    if not job.context.settings.get("no-table"):
        job.main.require_table("--listen")


def _check_port(settings: Settings, *, has_follower: bool) -> Check:
    """A follower that serves holds the port, so it has to be free only if none is running."""
    host, port = settings["listen"]
    try:
        listen(host, port).close()
    except Error:
        if not has_follower:
            raise
        return Check("server", True, f"a follower is running, and port {port} is taken")
    if has_follower and port:
        detail = f"a follower is running, but nothing listens on port {port}"
        return Check("server", False, detail, "restart the follower with these settings")
    return Check("server", True, f"port {port} is free")


async def _run_to_its_end(blocking: Callable[[], None]) -> None:
    """It takes none of the threads that the follower's other work shares."""
    await trio.to_thread.run_sync(blocking, limiter=trio.CapacityLimiter(1))
