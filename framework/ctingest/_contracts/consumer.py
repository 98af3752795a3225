"""A consumer, which is kept up to date from a table, and where its metrics and alerts go."""

from __future__ import annotations

from collections.abc import Awaitable, Iterable, Mapping
from contextlib import AbstractAsyncContextManager, AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Protocol

from ctingest._base.backoff import Backoff

if TYPE_CHECKING:
    from ctingest._consume.host import ConsumerHost
    from ctingest._contracts.table import Snapshot
    from ctingest._ingest.job import Job


class Consumer:
    """Subclass it, and define `name` and `catch_up`. The other members have defaults.

    Each consumer has its own trio task and its own handle of the table, so it delays neither a
    commit nor another consumer. If `catch_up` raises, the failure is logged once for each cause,
    listed by `/health`, and retried.
    """

    name: str
    """What `/health` and the metrics call it. Of several with one name, the last is used."""
    host: ConsumerHost
    """Its table and the command that runs it. It is set before `running` is called."""
    backoff = Backoff(0.25, 30)
    """The delays between attempts after a failure."""
    waits_for_merge = False
    """If true, a command that writes a staging table leaves it out."""
    remedy = "the table has its rows, so run the same command again once it works"
    """The advice in the error of a command that had to end while it was behind."""

    @property
    def title(self) -> str:
        """What messages call it."""
        return self.name

    def reserving(self, job: Job) -> AbstractContextManager[Mapping[str, object]]:
        """Entered before any consumer is `running`, to take what may be refused, such as a port.

        It gives values for other options, which all consumers see unless the user has set them.
        """
        return nullcontext({})

    def running(self) -> AbstractAsyncContextManager[None]:
        """Entered before the command writes anything, and left after the last `catch_up`.

        Check the settings here, since an error ends the command.
        """
        return nullcontext()

    async def start(self) -> None:
        """Called before the first commit, and before any consumer's first `catch_up`."""

    async def wait_until_due(self) -> None:
        """Return when `catch_up` should be called. By default, that is after each commit."""
        await self.host.wait_for_commit()

    async def catch_up(self, snapshot: Snapshot) -> None:
        """Bring itself up to date with the table's latest version.

        The snapshot's methods block, so call them through `self.host.table.call`.
        `catch_up` is called only if the sink is a table.
        """
        raise NotImplementedError

    def lag(self) -> int | None:
        """How many of `host.stored` it lacks, or None if it does not need every row.

        A follower that is stopped waits a moment for each consumer that has a number.
        """
        return None

    def metrics(self) -> Iterable[Metric]:
        """Its own metrics. Called on another thread."""
        return ()

    def problems(self) -> Mapping[str, str]:
        """What does not work besides `catch_up`, and why. Called on another thread."""
        return {}


class Channel(Protocol):
    """Somewhere that alerts are sent."""

    def send(self, alert: Any, /) -> Awaitable[None] | None:
        """Deliver one alert, which is a mapping. It counts as sent once this returns.

        A plain function runs on a thread, and an `async def` one under trio. Raise `Retryable` if
        the service is down, or `Error` if it refuses this alert. After any exception the alert is
        kept and sent again, with the same `id`.
        """


@dataclass(frozen=True)
class Metric:
    """One sample for Prometheus."""

    name: str
    """Served as `ctingest_NAME`. It is a counter if the name ends in `_total`, else a gauge."""
    help: str
    """One line that describes the metric."""
    value: float
    """The current value."""
    labels: Mapping[str, str] = field(default_factory=dict)
    """The same label names in every sample of one metric."""
