"""Ways in which real logs misbehave, as faults for the loopback log."""

import gzip
import json
import random
import threading
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import replace

from ctingest_demo.log import Fault, LoopbackLog, Request
from ctingest_demo.server import Reply


def plain(reply: Reply) -> bytes:
    return gzip.decompress(reply.body) if reply.body.startswith(b"\x1f\x8b") else reply.body


def flip_a_bit(request: Request, reply: Reply) -> Reply:
    """Change one of the bytes that the tree covers, and keep the reply well formed."""
    body = plain(reply)
    marks = (b'"leaf_input":"', b'"audit_path": ["', b'"consistency": ["', b'"sha256_root_hash": "')
    at = next((body.index(mark) + len(mark) + 10 for mark in marks if mark in body), None)
    if request.path == "checkpoint":
        at = body.index(b"=\n") - 10
    if at is None:
        return Reply(body[:7] + bytes([body[7] ^ 1]) + body[8:], reply.status)
    return Reply(body[:at] + (b"B" if body[at : at + 1] == b"A" else b"A") + body[at + 1 :])


def _shorten(request: Request, reply: Reply) -> Reply:
    if request.path != "ct/v1/get-entries" or reply.status != 200:
        return Reply(plain(reply)[:-9], reply.status)
    entries = json.loads(reply.body)["entries"]
    return Reply(json.dumps({"entries": entries[: len(entries) // 3 + 1]}).encode())


MISHAPS: dict[str, Fault] = {
    "server error": lambda _, reply: Reply(b"oops", 500),
    "error page labelled gzip": lambda _, reply: Reply(b"oops", 502, {"Content-Encoding": "gzip"}),
    "429": lambda _, reply: Reply(status=429),
    "429 with junk": lambda _, reply: Reply(status=429, headers={"Retry-After": "soon"}),
    "lagging 400": lambda _, reply: Reply(b"beyond the tree", 400),
    "lagging 404": lambda _, reply: Reply(status=404),
    "no entries": lambda _, reply: Reply(b'{"entries": []}'),
    "empty object": lambda _, reply: Reply(b"{}"),
    "html": lambda _, reply: Reply(b"<html>One moment, please</html>"),
    "hang-up": lambda _, reply: replace(reply, cut_at=len(reply.body) // 2),
    "short": _shorten,
    "unlabelled gzip": lambda _, reply: Reply(gzip.compress(plain(reply)), reply.status),
    "mislabelled": lambda _, reply: Reply(plain(reply), reply.status, {"Content-Encoding": "gzip"}),
    "slow": lambda _, reply: replace(reply, delay=0.1),
    "wrong bytes": flip_a_bit,
}


def mixed(log: LoopbackLog, seed: int, share: float = 1 / 3) -> Fault:
    """Inject a fault into a share of the requests. The seed decides which, whatever their order."""
    asked: Counter[str] = Counter()

    def stale(request: Request, reply: Reply) -> Reply:
        # A client cannot detect a stale first head, so only later ones are stale.
        is_later = request.kind == "head" and any(r.kind == "entries" for r in log.requests)
        return (
            Reply(log.head(log.size - 1)) if is_later and reply.status == 200 else Reply(status=503)
        )

    def redirect(request: Request, reply: Reply) -> Reply:
        return Reply(status=302, headers={"Location": f"{log.url}/{request.target}"})

    def fault(request: Request, reply: Reply) -> Reply | None:
        asked[request.target] += 1
        rng = random.Random(f"{seed} {request.target} {asked[request.target]}")
        mishap = rng.choice([*MISHAPS.values(), stale, redirect])
        return mishap(request, reply) if rng.random() < share else None

    return fault


class RateLimit:
    """A token bucket that answers 429 when it is empty, and keeps count."""

    def __init__(
        self,
        rate: float,
        burst: float,
        retry_after: str | None = None,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self.served = self.refused = 0
        self._rate, self._burst, self._clock = rate, burst, clock
        self._headers = {"Retry-After": retry_after} if retry_after else {}
        self._tokens, self._filled = burst, clock()
        self._lock = threading.Lock()

    def admits(self) -> bool:
        with self._lock:
            now = self._clock()
            self._tokens = min(self._burst, self._tokens + (now - self._filled) * self._rate)
            self._filled, admitted = now, self._tokens >= 1
            self._tokens -= admitted
            self.served, self.refused = self.served + admitted, self.refused + (not admitted)
            return admitted

    def __call__(self, request: Request, reply: Reply) -> Reply | None:
        return None if self.admits() else Reply(status=429, headers=self._headers)
