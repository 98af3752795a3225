"""Prometheus metrics and a health check, served from a thread."""

import json
import socket
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from socketserver import TCPServer
from typing import Any

from prometheus_client import (
    CONTENT_TYPE_LATEST,
    CollectorRegistry,
    ProcessCollector,
    generate_latest,
)
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from ctingest._console import discreet, log
from ctingest._errors import Error
from ctingest._follow.follower import Follower
from ctingest._follow.tail import Position

Requests = Callable[[], Mapping[tuple[str, str], int]]

_GAUGES: dict[str, tuple[str, Callable[[Position], float]]] = {
    "tree_size": ("Entries in the log", lambda at: at.size),
    "lag_entries": ("Entries above the highest committed one", lambda at: at.lag),
    "missing_entries": ("Entries in holes since following began", lambda at: len(at.holes)),
    "last_head_timestamp_seconds": ("When the log last gave a head", lambda at: at.last_success),
    "log_stopped": ("1 if the log is no longer asked", lambda at: at.stopped),
}


class _Collector(Collector):
    def __init__(self, follower: Follower, requests: Requests) -> None:
        self._follower, self._requests = follower, requests

    def collect(self) -> Iterator[Metric]:
        followed, committer = self._follower.followed, self._follower.committer
        for name, (text, value) in _GAUGES.items():
            gauge = GaugeMetricFamily(f"ctingest_{name}", text, labels=["log"])
            for at in followed:
                gauge.add_metric([at.url], value(at))
            yield gauge
        errors = {(at.url, kind): at.errors[kind] for at in followed for kind in ("head", "fetch")}
        yield _counter(
            "entries", "Entries committed", ["log"], {(at.url,): at.written for at in followed}
        )
        yield _counter("log_errors", "Polls and ranges given up for now", ["log", "kind"], errors)
        yield _counter("requests", "Requests to logs", ["log", "outcome"], self._requests())
        yield _counter("commits", "Commits", [], {(): committer.commits})
        yield _counter(
            "commit_seconds", "Time spent on commits", [], {(): committer.commit_seconds}
        )
        yield _counter("storage_errors", "Failed writes", [], {(): committer.failures})
        text = "When the last commit was"
        yield GaugeMetricFamily(
            "ctingest_last_commit_timestamp_seconds", text, committer.last_commit
        )


def _counter(name: str, text: str, labels: list[str], values: Mapping[Any, float]) -> Metric:
    counter = CounterMetricFamily(f"ctingest_{name}", text, labels=labels)
    for key, value in values.items():
        counter.add_metric(list(key), value)
    return counter


def health(follower: Follower) -> tuple[bool, dict[str, object]]:
    """Healthy while the storage works and some log does. One log's outage is not ours."""
    troubles = {
        at.url: discreet(why) for at in follower.followed if (why := at.trouble or at.fetch_trouble)
    }
    storage = follower.committer.trouble
    healthy = storage is None and len(troubles) < max(len(follower.followed), 1)
    return healthy, {
        "healthy": healthy,
        "storage": storage and discreet(storage),
        "logs": troubles,
    }


@contextmanager
def serve(address: tuple[str, int], follower: Follower, requests: Requests) -> Iterator[None]:
    registry = CollectorRegistry()
    registry.register(_Collector(follower, requests))
    ProcessCollector(registry=registry)

    class Handler(BaseHTTPRequestHandler):
        timeout = 10

        def do_GET(self) -> None:
            path = self.path.partition("?")[0]
            if path in ("/health", "/healthz"):
                healthy, report = health(follower)
                self._send(200 if healthy else 503, "application/json", json.dumps(report).encode())
            elif path in ("/", "/metrics"):
                self._send(200, CONTENT_TYPE_LATEST, generate_latest(registry))
            else:
                self._send(404, "text/plain", b"try /metrics or /health\n")

        def _send(self, status: int, kind: str, body: bytes) -> None:
            with suppress(OSError):
                self.send_response(status)
                self.send_header("Content-Type", kind)
                self.end_headers()
                self.wfile.write(body)

        def log_message(self, format: str, *args: object) -> None:
            """Scrapes are not news."""

    class Server(ThreadingHTTPServer):
        address_family = socket.AF_INET6 if ":" in address[0] else socket.AF_INET

        def server_bind(self) -> None:
            TCPServer.server_bind(self)  # without HTTPServer's look-up of our own name

    try:
        server = Server(address, Handler)
    except OSError as error:
        place = "{}:{}".format(*address)
        raise Error(
            f"cannot serve metrics on {place}: {error.strerror}; give --metrics another port"
        ) from None
    with server:
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        log.info("Metrics are at http://%s:%d/metrics", *server.server_address[:2])
        try:
            yield
        finally:
            server.shutdown()
