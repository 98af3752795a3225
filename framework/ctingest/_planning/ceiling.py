"""The ceiling of a log: the index at which a run stops.

It is the lowest of:

- `--to`;
- the index in the live service's state file, and that of a running `ctingest follow`, so that a
  backfill does not fetch what they are about to write;
- the log's tree size and, when catching up, the highest stored index. `plan` applies these two.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from ctingest._planning.state_file import State


@dataclass(frozen=True)
class Ceiling:
    index: int
    set_by: str
    """Shown to users, and part of the JSON output."""

    @classmethod
    def of_tree_size(cls, size: int) -> "Ceiling":
        return cls(size, "the tree size")

    @classmethod
    def of_stored_rows(cls, stop: int) -> "Ceiling":
        return cls(stop, "the highest stored index")


def lowest(ceilings: Iterable[Ceiling | None]) -> Ceiling | None:
    """The first wins a tie."""
    return min(filter(None, ceilings), key=lambda ceiling: ceiling.index, default=None)


def configured_ceiling(
    log: str, to: int | None, state: State, followers: Mapping[str, int]
) -> Ceiling | None:
    """The lowest ceiling that is known without asking the log or reading the table."""
    candidates = {
        "--to": to,
        f"the state file {state.path}": state.current_index.get(log),
        "the live follower": followers.get(log),
    }
    return lowest(Ceiling(index, by) for by, index in candidates.items() if index is not None)
