"""Logs on loopback that serve made-up traffic."""

import hashlib
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import cache, cached_property
from typing import Self

import numpy as np
from cryptography.hazmat.primitives.asymmetric import ec

from benchmarks.support.traffic import Traffic, is_static
from ctingest_ct_source.model.entries import certificates_in
from ctingest_demo.certificates import LogEntry
from ctingest_demo.log import PATH, LoopbackLog
from ctingest_demo.server import Server
from ctingest_demo.tree import Tree

_BATCH = 16_384


class TrafficLog(LoopbackLog):
    """It builds entries on demand, as there are too many to hold.

    Its key is always the same, so on a fixed port it is the log that an earlier run fetched.
    """

    def __init__(self, traffic: Traffic, number: int, page_size: int = 1000, port: int = 0) -> None:
        super().__init__([], tiled=is_static(number), first=traffic.first, page_size=page_size)
        self._traffic, self._number, self._port = traffic, number, port
        self.size = self.first + traffic.size(number)
        self.private_key = ec.derive_private_key(number + 1, ec.SECP256R1())

    def __enter__(self) -> Self:
        # Hashing takes too long to leave it to the first request.
        self.tree.root(0, self.size)
        self.server = Server(self.answer, port=self._port)
        self.url = self.server.origin + PATH
        return self

    @property
    def certificates(self) -> np.ndarray:
        """The number of each entry's certificate."""
        return self._traffic.submissions[self._number]["certificate"]

    @cached_property
    def tree(self) -> Tree:
        return Tree(self._leaves(), self.first)

    def _leaves(self) -> Iterator[bytes]:
        for start in range(0, self._traffic.size(self._number), _BATCH):
            leaves, _, chains = self._traffic.entries(self._number, start, start + _BATCH)
            for chain in map(_issuers_in, chains.dictionary.to_pylist()):
                self._issuers |= {hashlib.sha256(each).hexdigest(): each for each in chain}
            yield from leaves.to_pylist()

    def _slice(self, start: int, stop: int) -> Sequence[LogEntry]:
        self.requests.clear()
        if not self.first <= start < stop:
            raise ValueError
        leaves, precertificates, chains = self._traffic.entries(
            self._number, start - self.first, stop - self.first
        )
        issuers = [_issuers_in(each) for each in chains.dictionary.to_pylist()]
        columns = (column.to_pylist() for column in (leaves, precertificates, chains.indices))
        return [
            LogEntry(leaf, precertificate or None, issuers[chain])
            for leaf, precertificate, chain in zip(*columns, strict=True)
        ]


@contextmanager
def serving(traffic: Traffic, first_port: int) -> Iterator[list[TrafficLog]]:
    with ExitStack() as stack:
        logs = (TrafficLog(traffic, n, port=first_port + n) for n in range(traffic.logs))
        yield list(map(stack.enter_context, logs))


@cache
def _issuers_in(framed: bytes) -> tuple[bytes, ...]:
    return tuple(certificates_in(framed))
