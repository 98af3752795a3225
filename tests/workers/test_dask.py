"""A real `dask scheduler` and two `dask worker` processes, on loopback."""

import os
import signal
import socket
import subprocess
import sys
import time
from concurrent.futures import FIRST_COMPLETED, ThreadPoolExecutor, wait
from contextlib import ExitStack, closing
from pathlib import Path

import distributed
import pytest

from ctingest._ingest.workers import supervisor
from ctingest_workers.cluster import Cluster
from tests.support.commands import Result, free_port, wait_until
from tests.support.tables import assert_equals_log, stored
from tests.workers.test_processes import SINK


@pytest.fixture
def cluster(s3, tmp_path_factory):
    """The scheduler's address and the workers, which have the keys to MinIO."""
    port, home = free_port(), tmp_path_factory.mktemp("cluster")
    address, quiet = (
        f"tcp://127.0.0.1:{port}",
        ("--no-dashboard", "--dashboard-address", "127.0.0.1:0"),
    )

    def start(*words):
        command = [sys.executable, "-m", "dask", *words, "--host", "127.0.0.1", *quiet]
        process = stack.enter_context(
            subprocess.Popen(command, cwd=home, stderr=subprocess.DEVNULL)
        )
        stack.callback(process.kill)
        return process

    with ExitStack() as stack:
        start("scheduler", "--port", str(port))
        workers = [start("worker", address, "--no-nanny", "--nthreads", "1") for _ in range(2)]
        with distributed.Client(address, timeout=60, set_as_default=False) as client:
            client.wait_for_workers(2, 60)
        yield address, workers


def test_a_cluster_refuses_what_it_cannot_do_and_does_the_rest_though_a_worker_is_killed(
    cli, spawn, cluster, half_served, s3, install, monkeypatch
):
    address, workers = cluster
    run = ("run", "--log", half_served.url, "--from", 0, "--scheduler", address)

    # The same path, which for each process is in its own working folder.
    with monkeypatch.context() as patch:
        patch.setattr(os.path, "realpath", lambda path, **_: str(path))
        assert "does not see" in cli(*run, "-q", "--table", "/proc/self/cwd/ct", code=1).line
    install("mine", SINK.format(write="", writer="Writer()"))
    assert "cannot load a plugin" in cli(*run, "-q", "--sink", "mine:", code=1).line
    assert not any(request.kind == "entries" for request in half_served.requests)
    assert not Path("commits").exists()

    driver = spawn(*run, "--table", s3, "--json")
    wait_until(lambda: driver.poll() is not None or stored(s3) == 4096)
    workers[0].kill()
    half_served.release()
    result = Result.of(driver)
    assert (result.code, result.json["written"], result.json["verified"]) == (0, 8192, 8192)
    assert "Working with 2 workers" in result.err
    assert "was lost" in result.err
    assert_equals_log(s3, half_served)
    result = cli("verify", "--table", s3, "--scheduler", address, "--json")
    assert (result.json["verified"], "Working with 1 worker" in result.err) == (8192, True)


def test_a_worker_that_is_busy_with_another_job_holds_nothing_up(cli, cluster, log, monkeypatch):
    monkeypatch.setattr(supervisor, "_STARTUP_TIMEOUT", 1)
    with distributed.Client(cluster[0], set_as_default=False) as client:
        other = client.submit(time.sleep, 1000)
        wait_until(lambda: any(client.call_stack().values()))
        result = cli("run", "--log", log.url, "--from", 0, "--scheduler", cluster[0])
        assert not other.done()
    assert "no answer yet from" in result.err
    assert stored("ct-table") == 40


def test_a_silent_worker_holds_up_no_other_and_is_not_said_to_lack_ctingest(cluster):
    with distributed.Client(cluster[0], set_as_default=False) as client:
        (silent, other), pids = client.nthreads(), client.run(os.getpid)
    os.kill(pids[silent], signal.SIGSTOP)
    with closing(Cluster(cluster[0], 60)) as executor, ThreadPoolExecutor() as threads:
        starts = [threads.submit(executor.start) for _ in range(2)]
        done, waiting = wait(starts, 60, FIRST_COMPLETED)
        os.kill(pids[silent], signal.SIGKILL)
        with closing(done.pop().result()) as link:
            assert link.name == other
            assert waiting.pop().result() is None


def test_a_scheduler_that_is_not_there_is_one_line(cli, log, monkeypatch):
    run = ("run", "--log", log.url, "--from", 0, "-q", "--retry-for", 0, "--scheduler")
    assert "no Dask scheduler" in cli(*run, f"127.0.0.1:{free_port()}", code=1).line
    with socket.create_server(("127.0.0.1", 0)) as silent:
        assert "no Dask scheduler" in cli(*run, f"127.0.0.1:{silent.getsockname()[1]}", code=1).line
    assert "tcp://HOST:PORT" in cli(*run, "what://127.0.0.1:1", code=2).line
    assert "keep one" in cli(*run, "127.0.0.1:1", "--workers", 2, code=2).line
    monkeypatch.setitem(sys.modules, "distributed", None)
    monkeypatch.delitem(sys.modules, "ctingest_workers.cluster")
    assert "`dask` extra" in cli(*run, "127.0.0.1:1", code=2).line
