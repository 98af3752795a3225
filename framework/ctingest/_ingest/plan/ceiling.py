"""The ceiling of a log: the index at which a run stops.

It is the lowest of:

- the index in the live service's state file, and that of a running `ctingest follow`, so that a
  backfill does not fetch what they are about to write;
- the main table's highest index, while another program is reading the log;
- `--to`, the log's tree size and, when catching up, the highest stored index. `plan` applies these.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from ctingest._ingest.plan.state_file import State
from ctingest.coverage import IndexSet

_ACTIVE_FOR, _STOPPED_AFTER = 600.0, 3600.0


@dataclass(frozen=True)
class Ceiling:
    index: int
    set_by: str
    """Shown to users, and part of the JSON output."""

    @classmethod
    def of_flag(cls, to: int | None) -> "Ceiling | None":
        return None if to is None else cls(to, "--to")

    @classmethod
    def of_tree_size(cls, size: int) -> "Ceiling":
        return cls(size, "the tree size")

    @classmethod
    def of_stored_rows(cls, stop: int) -> "Ceiling":
        return cls(stop, "the highest stored index")


def lowest(ceilings: Iterable[Ceiling | None]) -> Ceiling | None:
    """The first wins a tie."""
    return min(filter(None, ceilings), key=lambda ceiling: ceiling.index, default=None)


def service_ceiling(
    log: str, state: State, followers: Mapping[str, int], main: IndexSet | None
) -> Ceiling | None:
    """The ceiling that a live service sets. `main` is what the main table holds of the log."""
    ceilings = []
    if log in state.current_index:
        ceilings.append(Ceiling(state.current_index[log], f"the state file {state.path}"))
    if log in followers:
        ceilings.append(Ceiling(followers[log], "the live follower"))
    elif main and is_reading_ahead(log, state):
        set_by = "the main table's highest index, since the live service commits after it reads"
        ceilings.append(Ceiling(main.bounds[1], set_by))
    return lowest(ceilings)


def is_reading_ahead(log: str, state: State) -> bool:
    """Whether a service may still append rows below its `current_index`.

    certstream-server-rust's index is how far it has read, and it appends without checking keys.
    """
    idle = state.idle_seconds(log)
    return idle is not None and idle < _ACTIVE_FOR


def has_stopped(log: str, state: State) -> bool:
    """Whether the state file is known to be left over from a service that no longer runs."""
    return (state.idle_seconds(log) or 0) > _STOPPED_AFTER
