"""Limits on queries and clients."""

import os
import socket
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import pytest

from tests.support.commands import Result, free_port, status_of, wait_until

CERTS = "/api/query/certs"


def is_running(pid):
    return Path(f"/proc/{pid}").exists()


def test_a_heavy_query_stalls_nothing_and_ends_when_its_client_leaves(start, add, hanging):
    add("a.test")
    server = start(plugin="hang.py")
    with socket.create_connection(("127.0.0.1", server.http.base_url.port)) as client:
        client.sendall(f"GET {CERTS}?q=hang HTTP/1.1\r\nHost: localhost\r\n\r\n".encode())
        pid, stream = hanging(), server.stream()
        add("b.test")
        assert stream.names(1) == ["b.test"]
        assert server.json("/health")["healthy"]
        assert server.json(CERTS, q="a.test")["results"]
        assert is_running(pid)
    wait_until(lambda: not is_running(pid))
    wait_until(lambda: server.metric("queries") == 0)


@pytest.mark.usefixtures("hanging")
def test_a_query_that_takes_too_long_gets_504(start, add):
    add("a.test")
    assert "over 1 seconds" in start(plugin="hang.py", query_timeout=1).error(CERTS, 504, q="hang")


def test_workers_that_are_not_needed_end_but_for_one(start, add, processes, monkeypatch):
    monkeypatch.setattr("ctingest_serve.queries.pool._IDLE_SECONDS", 0.2)
    add("a.test")
    server, before = start(), set(psutil.Process().children())

    def workers():
        return set(psutil.Process().children()) - before

    with ThreadPoolExecutor(2) as threads:
        answers = [threads.submit(server.json, CERTS, q="a.test") for _ in range(2)]
        wait_until(lambda: len(workers()) == 2)
    assert all(answer.result()["results"] for answer in answers)
    wait_until(lambda: len(workers()) == 1)
    kept = workers()
    assert server.json(CERTS, q="a.test")["results"]
    assert workers() == kept


def test_too_many_queries_get_429_and_a_dead_process_is_replaced(start, add, hanging):
    add("a.test")
    server = start(plugin="hang.py", max_queries=1, query_timeout=90)
    with ThreadPoolExecutor(5) as threads:
        first = threads.submit(server.error, CERTS, 503, q="hang")
        pid = hanging()
        waiting = [threads.submit(server.json, CERTS, q="a.test") for _ in range(4)]
        wait_until(lambda: server.metric("queries") == 5)
        assert server.get(CERTS, 429, q="a.test").headers["retry-after"]
        os.kill(pid, 9)
        assert "has died" in first.result()
        assert all(each.result()["results"] for each in waiting)


def test_too_many_clients_get_503(start, add):
    add("a.test")
    server = start(max_clients=1)
    first = server.stream()
    assert server.refusal_of_stream() == 503
    assert "--max-clients" in server.error("/sse", 503)
    first.socket.close()
    wait_until(lambda: server.metric("clients") == 0)
    assert server.stream().socket.connected


def test_a_table_that_cannot_be_read_shows_in_health_until_it_can(start, add):
    add("a.test")
    server, damaged = start(), Path(f"ct-table/_delta_log/{2:020}.json")
    stream = server.stream()
    damaged.write_text("junk")
    wait_until(lambda: server.http.get("/health").status_code == 503)
    assert server.metric("up") == 0
    damaged.unlink()
    add("b.test")
    assert stream.names(1) == ["b.test"]
    wait_until(lambda: server.http.get("/health").is_success)


def test_a_worker_ends_quietly_when_its_server_is_killed(spawn, add):
    add("a.test")
    server = spawn("serve", "-q", "--listen", port := free_port(), "--max-queries", 1)
    wait_until(lambda: status_of(f"http://127.0.0.1:{port}{CERTS}?q=a.test") == 200)
    server.kill()
    # The worker shares the pipe, so this also waits for its end.
    assert Result.of(server).err == ""
