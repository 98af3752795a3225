"""A service that is stopped and started, and a client of its feed that outlasts it."""

import json
import subprocess
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path

import httpx


class FeedClient(threading.Thread):
    """Resumes from its cursor after any failure, and starts afresh only if it is told to."""

    def __init__(self, url, **parameters):
        super().__init__(daemon=True)
        self.url, self.parameters = f"{url}/sse", {"heartbeat": "true", **parameters}
        self.cursor, self.is_stopped = None, False
        self.sessions = [[]]
        """The names that it received. Each time that it is told of a break, a new list begins."""

    @property
    def names(self):
        return {name for session in self.sessions for name in session}

    def run(self):
        while not self.is_stopped:
            with suppress(httpx.TransportError):
                self._read()
            time.sleep(0.05)

    def _read(self):
        parameters = self.parameters | ({"cursor": self.cursor} if self.cursor else {})
        with httpx.stream("GET", self.url, params=parameters, trust_env=False, timeout=60) as reply:
            status = reply.status_code
            for line in reply.iter_lines():
                if line.startswith("data:"):
                    message = json.loads(line[5:])
                    status, self.cursor = message.get("status"), message.get("cursor", self.cursor)
                    if message.get("message_type") == "certificate_update":
                        self.sessions[-1].append(message["data"]["leaf_cert"]["all_domains"][0])
        if status == 410:
            self.cursor = None
            self.sessions.append([])


class Service:
    """A command that is killed and started again. Its messages go to a file."""

    def __init__(self, *words):
        self.command, self.process = [sys.executable, "-m", "ctingest", *map(str, words)], None

    def start(self):
        with open("messages", "a") as messages:
            self.process = subprocess.Popen(self.command, stdout=messages, stderr=messages)

    def kill(self):
        assert self.process.poll() is None, Path("messages").read_text()
        self.process.kill()
        self.process.wait()

    def close(self):
        if self.process:
            self.process.kill()
            self.process.wait()
