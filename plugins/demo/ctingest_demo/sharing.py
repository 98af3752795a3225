"""The demo's logs, which share their certificates as real logs do."""

import heapq
import itertools
import json
import random
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

import numpy as np

from ctingest_demo.certificates import USUAL_TERMS, LogEntry, Terms, make_certificate
from ctingest_demo.log import LoopbackLog
from ctingest_demo.submissions import submit

# The quickest log comes first. As in real life, the static ones are the quick ones.
_ARE_STATIC = (True, True, False, False)


class SharingLogs:
    """Times are in milliseconds."""

    def __init__(self, logs: Sequence[LoopbackLog]) -> None:
        self.logs = logs
        self._certificate_rng, self._submission_rng = random.Random(0), np.random.default_rng(0)
        self._queue: list[tuple[int, int, LoopbackLog, LogEntry, int]] = []
        self._tie_breakers = itertools.count()

    @property
    def unpublished(self) -> int:
        return len(self._queue)

    def issue(self, at: int, names: Sequence[str] = (), terms: Terms = USUAL_TERMS) -> None:
        """Make a certificate, and submit both of its forms to several logs."""
        forms = make_certificate(self._certificate_rng, at, names, terms)
        submissions = submit(self._submission_rng, np.array([at]), len(self.logs))
        for _, is_final, log, timestamp, published in submissions.tolist():
            order = (published, next(self._tie_breakers))
            heapq.heappush(self._queue, (*order, self.logs[log], forms[is_final], timestamp))

    def publish_next(self) -> None:
        _, _, log, entry, timestamp = heapq.heappop(self._queue)
        log.append(entry.logged_at(timestamp, log.size if log.tiled else None))
        log.requests.clear()

    def publish_until(self, now: int) -> None:
        while self._queue and self._queue[0][0] <= now:
            self.publish_next()


@contextmanager
def sharing_logs(log_list: Path) -> Iterator[SharingLogs]:
    """Start four empty logs, and write their list."""
    with ExitStack() as stack:
        logs = [stack.enter_context(LoopbackLog([], tiled=t, page_size=256)) for t in _ARE_STATIC]
        write_log_list(log_list, logs)
        yield SharingLogs(logs)


def write_log_list(path: Path, logs: Sequence[LoopbackLog]) -> None:
    lists: dict[str, list[object]] = {"logs": [], "tiled_logs": []}
    for number, log in enumerate(logs, 1):
        own = {"description": f"Log {number}", "mmd": 60 if log.tiled else 86_400}
        lists["tiled_logs" if log.tiled else "logs"].append(log.listing() | own)
    path.write_text(json.dumps({"operators": [{"name": "Demo", **lists}]}))
