"""An executor: it starts workers, and connects them to the driver."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Protocol

if TYPE_CHECKING:
    pass


class Executor(Protocol):
    """Starts workers. Blocking code, called from any thread of the driver."""

    is_local: bool
    """Whether workers see the driver's files. If so, the driver does small jobs itself."""

    def workers_for(self, entries: int) -> int:
        """How many workers to use for this many entries."""

    def start(self) -> Link | None:
        """Have a worker run `ctingest.worker.serve` on a new link, or return None if none is free.

        It is called again to replace each worker that dies.
        """

    def close(self) -> None:
        """Release its resources. Called last."""


class Link(Protocol):
    """One end of a connection between the driver and a worker. Blocking code.

    One thread sends, and another receives. Both raise `EOFError` once the connection has ended.
    """

    name: str
    """The name of the other end, for messages."""

    def send(self, data: bytes) -> None:
        """Send one message."""

    def receive(self) -> bytes:
        """Wait for the next message."""

    def close(self) -> None:
        """End the connection for both ends. Called on a third thread."""


class Driver(Protocol):
    """How a worker's connection reaches the driver's, about one log. Messages are pickled."""

    def tell(self, news: object) -> None:
        """Call the driver's `receive`, without waiting. Messages arrive in order."""

    async def ask(self, question: object) -> Any:
        """Call the driver's `answer`, and return its result."""
