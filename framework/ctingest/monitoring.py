"""Prometheus metrics and a health check, served from a thread."""

import json
import socket
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from socketserver import TCPServer
from types import SimpleNamespace
from typing import Any

from ctingest._base.console import logger
from ctingest._base.errors import Error, UsageError
from ctingest._contracts.consumer import Metric

__all__ = ["renderer", "serve"]

Collect = Callable[[], Iterable[Metric]]


@contextmanager
def serve(
    address: tuple[str, int], collect: Collect, health: Callable[[], Mapping[str, object]]
) -> Iterator[None]:
    """While entered, serve `collect()` at `/metrics` and `health()` at `/health`.

    The status of `/health` is 200 if the report's key `healthy` is true, and 503 otherwise.
    """
    render = renderer(collect)

    class Handler(BaseHTTPRequestHandler):
        timeout = 10

        def do_GET(self) -> None:
            path = self.path.partition("?")[0]
            if path in ("/health", "/healthz"):
                status = 200 if (report := health())["healthy"] else 503
                self._send(status, "application/json", json.dumps(report).encode())
            elif path in ("/", "/metrics"):
                self._send(200, *render())
            else:
                self._send(404, "text/plain", b"try /metrics or /health\n")

        def _send(self, status: int, kind: str, body: bytes) -> None:
            with suppress(OSError):
                self.send_response(status)
                self.send_header("Content-Type", kind)
                self.end_headers()
                self.wfile.write(body)

        def log_message(self, format: str, *args: object) -> None:
            """Requests are not logged."""

    with _bind(address, Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        logger.info("Metrics are at http://%s:%d/metrics", *server.server_address[:2])
        try:
            yield
        finally:
            server.shutdown()


def check_can_serve(address: tuple[str, int]) -> None:
    """Raise what `serve` would."""
    renderer(tuple)
    _bind(address, BaseHTTPRequestHandler).server_close()


def _bind(address: tuple[str, int], handler: type[BaseHTTPRequestHandler]) -> ThreadingHTTPServer:
    class Server(ThreadingHTTPServer):
        address_family = socket.AF_INET6 if ":" in address[0] else socket.AF_INET

        def server_bind(self) -> None:
            TCPServer.server_bind(self)  # skips HTTPServer's DNS lookup of the host

    try:
        return Server(address, handler)
    except OSError as error:
        place = "{}:{}".format(*address)
        raise Error(
            f"cannot serve metrics on {place}: {error.strerror}",
            remedy="give --metrics another port",
        ) from None


def renderer(collect: Collect) -> Callable[[], tuple[str, bytes]]:
    """A function that gives the content type and the body of `/metrics`."""
    try:
        import prometheus_client as prometheus
        from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily
    except ImportError:
        raise UsageError(
            "--metrics needs prometheus-client", remedy="install the `metrics` extra"
        ) from None

    def families() -> Iterable[object]:
        found: dict[str, CounterMetricFamily | GaugeMetricFamily] = {}
        for metric in collect():
            if metric.name not in found:
                kind = CounterMetricFamily if metric.name.endswith("_total") else GaugeMetricFamily
                labels = list(metric.labels)
                found[metric.name] = kind(f"ctingest_{metric.name}", metric.help, labels=labels)
            found[metric.name].add_metric(list(metric.labels.values()), metric.value)
        return [*found.values(), *process.collect()]

    process = prometheus.ProcessCollector(registry=None)
    registry: Any = SimpleNamespace(collect=families)
    return lambda: (prometheus.CONTENT_TYPE_LATEST, prometheus.generate_latest(registry))
