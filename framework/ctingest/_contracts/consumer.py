"""A consumer, which is kept up to date from a table, and what it reports and sends."""

from __future__ import annotations

from collections.abc import Awaitable, Iterable, Iterator, Mapping, Sequence
from contextlib import (
    AbstractAsyncContextManager,
    AbstractContextManager,
    contextmanager,
    nullcontext,
)
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Protocol

from ctingest._base.backoff import Backoff
from ctingest._base.errors import Error, Interrupted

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

    async def checks(self, job: Job) -> Iterable[Check]:
        """What `doctor` reports of it. There is no `host`, and it must change and send nothing.

        The table may be yet to be created. An `Error` that it raises becomes a failed check.
        """
        return ()

    async def plan_disk(self, job: Job, plan: DiskPlan) -> DiskPlan:
        """The plan with its own effect on the disk. It may have no `host`, and has to be quick."""
        return plan


@dataclass(frozen=True)
class Check:
    """One finding of `doctor`."""

    name: str
    """What was checked, such as `index`. Several checks may have one name."""
    ok: bool
    """Whether all is well with it."""
    detail: str
    """What was found."""
    remedy: str = ""
    """What to do if it has failed."""

    @classmethod
    def failed(cls, name: str, error: Error) -> Check:
        """A failed check with an error's cause and remedy."""
        return cls(name, False, error.cause, error.remedy or "fix that, and check again")

    @classmethod
    @contextmanager
    def catching(cls, name: str, checks: list[Check]) -> Iterator[None]:
        """An `Error` ends the block, and is added to the list as a failed check."""
        try:
            yield
        except Interrupted:
            raise
        except Error as error:
            checks.append(cls.failed(name, error))


@dataclass(frozen=True)
class DiskPlan:
    """What decides the space that a followed table takes, besides the growth of its logs."""

    columns: Sequence[str]
    """The table's columns, or others that are being considered."""
    period: float | None = None
    """The seconds for which rows are kept. None means for ever."""
    retention: float | None = None
    """The seconds for which replaced files stay. None means that the table is not compacted."""
    derived_bytes: float = 0
    """What is stored beside the table for each row, as by an index."""
    write_amplification: float = 1
    """The bytes that are written in all, compaction included, for each that a commit adds."""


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
