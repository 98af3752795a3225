"""A webhook's other end."""

import json
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

SECRET_PATH = "/hooks/T0123/secret-path"


class Receiver(ThreadingHTTPServer):
    """`answer(alert)` gives the status and the headers of each reply."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_address[1]}{SECRET_PATH}"
        self.answer = lambda alert: (200, {})
        self.requests, self.alerts, self.arrivals = [], [], []
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def names(self):
        return sorted(name for alert in self.alerts for name in alert.get("matched", ()))

    def reasons(self):
        return [alert["reason"] for alert in self.alerts]


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        self.server.requests.append((time.monotonic(), self.headers, body))
        status, headers = self.server.answer(alert := json.loads(body))
        if status == 200:
            self.server.arrivals.append(time.monotonic())
            self.server.alerts.append(alert)
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()

    def log_message(self, *_):
        pass
