"""The logs that `--logs` used to select. Each is read to its end, by `run` or by `follow`."""

from collections.abc import Collection, Mapping
from contextlib import suppress

from trio import to_thread

from ctingest._base.errors import UsageError
from ctingest._ingest.job import Job
from ctingest.coverage import IndexSet
from ctingest.notes.following import End, Selected, Start, forget_ends, read_ends, read_starts


class Departures:
    def __init__(self, job: Job) -> None:
        self._job = job
        self.choices = frozenset(text.casefold() for text in job.choices)
        self.records: list[Selected] = []
        self._unsaved: list[Selected] = []
        self.ends: dict[str, End] = {}
        self.starts: dict[str, Start] = {}

    async def load(self) -> None:
        notes = self._job.notes
        self.records = list((await to_thread.run_sync(Selected.read, notes)).values())
        self.starts = await to_thread.run_sync(read_starts, notes)
        self.ends = await to_thread.run_sync(read_ends, notes)
        self.ends |= {log: End(log, 0, is_given_up=True) for log in self._to_give_up}

    @property
    def followed(self) -> set[str]:
        """The logs that a follower has begun or has taken from the list, and that have not left."""
        listed = (each.logs for each in self.records if each.choices and each.since is not None)
        return set(self.starts).union(*listed) - self.ends.keys()

    def unfinished(self, selected: Collection[str], held: Mapping[str, IndexSet]) -> set[str]:
        """Those that are no longer selected, and have yet to be read to their end."""

        def is_finished(log: str) -> bool:
            floor, end = self._job.main.policy.floor_of(log), self.ends.get(log)
            stored = held.get(log, IndexSet.empty())
            return end is not None and end.is_reached(stored, floor, self.starts.get(log))

        chooses_none = not (self.choices or self._job.context.settings["log"])
        earlier = self.ends.keys() if chooses_none else self.listed_before()
        # Nothing is due from a log that `run` skipped, as it had no rows.
        due = self.followed.union(held, self.ends)
        return {log for log in (earlier & due) - set(selected) if not is_finished(log)}

    def listed_before(self, *, by_follower: bool = False) -> set[str]:
        """The logs that these choices, or narrower ones, have ever selected."""
        records = (each for each in self.records if each.since is not None or not by_follower)
        ours = (each for each in records if each.choices and includes(self.choices, each.choices))
        return {log for each in ours for log in each.logs}

    def listed_among(self, logs: Collection[str]) -> set[str]:
        """Those that `--logs` has selected, and that `--log` does not name."""
        listed = set(logs) if self.choices else set()
        for text in self._job.context.settings["log"]:
            with suppress(UsageError):  # the path of an archive
                listed.discard(self._job.log_url(text))
        return listed

    async def give_up(self, selected: Collection[str], held: Collection[str]) -> None:
        """Apply `--give-up`."""
        self.check_give_up(selected, held)
        for log in self._to_give_up:
            await to_thread.run_sync(self.ends[log].write, self._job.notes)

    def check_give_up(self, selected: Collection[str], held: Collection[str]) -> None:
        known = {*held, *self.starts, *self.listed_before()}
        for log in self._to_give_up:
            if log in selected:
                raise UsageError(f"{log} is still selected", remedy="leave it out of --give-up")
            if log not in known:
                raise UsageError(f"{log} was never fetched", remedy="check --give-up")

    def add(self, choices: Collection[str], since: float | None, logs: Collection[str]) -> None:
        if logs:
            self.records.append(record := Selected(sorted(choices), since, sorted(logs)))
            self._unsaved.append(record)

    async def save(self) -> None:
        """Write what `add` has added. After a failure, the next call tries again."""
        while self._unsaved:
            record = self._unsaved[0]
            await to_thread.run_sync(record.write, self._job.notes)
            self._unsaved = [each for each in self._unsaved if each is not record]

    async def record_end(self, log: str, size: int) -> None:
        if (end := End(log, size)) != self.ends.get(log):
            await to_thread.run_sync(end.write, self._job.notes)
            self.ends[log] = end

    async def forget_ends(self, selected: Collection[str]) -> None:
        if returned := self.ends.keys() & set(selected):
            await to_thread.run_sync(forget_ends, self._job.notes, returned)
            self.ends = {log: end for log, end in self.ends.items() if log not in returned}

    @property
    def _to_give_up(self) -> list[str]:
        return list(map(self._job.log_url, self._job.context.settings["give-up"]))


def includes(wider: Collection[str], narrower: Collection[str]) -> bool:
    """Whether some values of `--logs` select every log that others do."""
    return "all" in wider or set(narrower) <= set(wider)
