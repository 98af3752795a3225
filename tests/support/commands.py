"""What tests of the command line share."""

import json
import os
import shutil
import socket
import ssl
import time
from dataclasses import dataclass
from pathlib import Path

import httpx
import pytest

ROOT = Path(__file__).resolve().parents[2]


@dataclass(frozen=True)
class Result:
    code: int
    out: str
    err: str

    @classmethod
    def of(cls, process):
        out, err = process.communicate(timeout=120)
        return cls(process.returncode, out, err)

    @property
    def json(self):
        return json.loads(self.out)

    @property
    def line(self):
        """Standard error, which has to be one line with a cause and a remedy."""
        (line,) = self.err.splitlines()
        assert line.startswith("error: ")
        assert "; " in line
        return line

    @property
    def merged(self):
        """A merge's inserted and skipped rows. The ways of inserting have to add up."""
        counts = self.json
        inserted, skipped = counts.pop("inserted"), counts.pop("skipped")
        assert counts.keys() == {"adopted", "merge_into", "appended"}
        assert sum(counts.values()) == inserted
        return inserted, skipped

    def spans(self, key):
        return [(span["start"], span["stop"]) for span in self.json[key]]


def wait_until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while True:
        began = time.thread_time()
        if condition():
            return
        assert time.monotonic() < deadline, "the condition never came true"
        # A costly condition must leave the processor to the command that it waits for.
        time.sleep(min(0.02 + 8 * (time.thread_time() - began), 0.2))


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def get(url):
    """Unlike `httpx.get`, it loads no CAs, which takes longer than a request on loopback."""
    return httpx.get(
        url, trust_env=False, timeout=60, verify=ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    )


def status_of(url):
    try:
        return get(url).status_code
    except httpx.TransportError:
        return None


def program(name):
    """The path of a program that a test needs. CI has to have it; elsewhere the test is skipped."""
    if found := shutil.which(name):
        return found
    return (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(
        f"{name} is not installed"
    )


def write_state(path="certstream_state.json", **by_url):
    logs = {
        url: {"current_index": n, "tree_size": n + 5, "last_success": 1}
        for url, n in by_url.items()
    }
    Path(path).write_text(json.dumps({"version": 1, "logs": logs}))


def asked(log):
    """The indexes that a log was asked for, with repeats."""
    return sorted(
        i for request in log.requests if request.kind == "entries" for i in request.indexes
    )


def contents(folder="."):
    """Every file under a folder, to show that a command changed nothing."""
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}
