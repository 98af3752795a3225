"""An executor of someone else's, whose workers are threads."""

from pathlib import Path

from ctingest_demo.server import Reply
from tests.support.commands import wait_until
from tests.support.tables import stored

THREADS = """
import socket, threading
from ctingest.worker import serve
from ctingest_workers.processes import SocketLink

class Threads:
    is_local = True

    def workers_for(self, entries):
        return 2

    def start(self):
        ours, theirs = (SocketLink(end, "a thread") for end in socket.socketpair())
        threading.Thread(target={target}, args=[theirs], daemon=True).start()
        return ours

    def close(self):
        pass

@ctingest.hookimpl
def ctingest_executor():
    return Threads()
"""


def test_a_log_of_billions_starts_at_once(cli, serve, install):
    install("threads", THREADS.format(target="serve"))
    log = serve(10, first=4 * 10**9)
    run = ("run", "--log", log.url, "--table", "ct", "--plugin", "threads", "--json")
    assert "2 workers" in cli(*run, "--last", 10).err
    log.fault = lambda request, reply: Reply(status=503) if len(log.requests) > 1 else None
    log.requests.clear()
    result = cli(*run, "--from", 0, "--retry-for", 0, code=1)
    assert (result.json["planned"], result.spans("missing")) == (4 * 10**9, [(0, 4 * 10**9)])
    assert stored("ct") == 10


def test_workers_that_keep_dying_end_the_run(cli, log, install):
    install("threads", THREADS.format(target="SocketLink.close"))
    result = cli("run", "--log", log.url, "--from", 0, "--plugin", "threads", "-q", code=1)
    assert "workers in a row have died" in result.line


def test_a_worker_that_starts_after_the_run_has_ended_is_closed(cli, log, install):
    source = """
        import itertools, threading
        from pathlib import Path

        class Late:
            is_local, calls = True, itertools.count()
            is_starting, has_ended = threading.Event(), threading.Event()

            def workers_for(self, entries):
                return 2

            def start(self):
                if next(self.calls):
                    self.is_starting.wait()
                    raise ctingest.Error("there is no second worker", remedy="start one")
                self.is_starting.set()
                self.has_ended.wait()
                return type("Link", (), {"close": Path("closed").absolute().touch})()

            def close(self):
                self.has_ended.set()

        @ctingest.hookimpl
        def ctingest_executor():
            return Late()
    """
    install("late", source)
    result = cli("run", "--log", log.url, "--from", 0, "--plugin", "late", "-q", code=1)
    assert "no second worker" in result.line
    wait_until(Path("closed").exists)
