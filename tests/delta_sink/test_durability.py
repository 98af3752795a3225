"""Crashes, and storage that fails. After each, running the command again gives the right rows."""

import errno
import os
import random
import re
import signal
from itertools import count
from pathlib import Path
from pkgutil import resolve_name

import pytest
from deltalake import DeltaTable
from deltalake.table import TableMerger

from ctingest import Error, disk
from ctingest_delta_sink.storage.factory import locate
from ctingest_delta_sink.storage.local import LocalStore
from tests.support.commands import Result, contents, wait_until
from tests.support.shared import store_spans
from tests.support.tables import assert_equals_log, data_files, indexes, rows, stored

COMMANDS = ["run", "merge", "merge-into", "optimize", "cluster"]
# They are lowered, so that clustering cuts a date into several files, and rows wait on disk.
LIMITS = [
    f"ctingest_delta_sink.maintenance.{name}"
    for name in ("bins._MAX_FILE_ROWS", "reordering._BUCKET_BYTES", "reordering._MEMORY_BYTES")
]


def tables_before(serve, name, size):
    """Build the tables that a command starts from."""
    log, half = serve(size, page_size=50), size // 2
    if name == "cluster":  # The other log has the same certificates.
        for each in (log, serve(log.entries[::-1])):
            store_spans(each, "before/ct", (0, half), (half, size))
    elif name == "optimize":
        store_spans(log, "before/ct", (0, half // 2), (half // 2, half), (half, size))
    elif name.startswith("merge"):
        store_spans(log, "before/ct", (0, 3))
        store_spans(log, "before/stg", (0, half), (half, size))
    return log


class Scene:
    """A copy of `tables_before`, and a command that leaves the table equal to the log."""

    def __init__(self, cli, log, place, name):
        self.cli, self.log, self.table, staging = cli, log, f"{place}/ct", f"{place}/stg"
        self.rows = None
        store, table = locate(place), ("--table", self.table)
        for path, data in contents("before").items():
            if "locks" not in path.parts:
                store.put(str(path.relative_to("before")), data)
        if name in ("run", "follow"):
            self.command = (name, "--log", log.url, "--from", 0, *table)
        elif name in ("optimize", "cluster"):
            self.rows = rows("before/ct")
            self.command = ("optimize", "--vacuum", "--retention", 0, *table)
        else:
            strategy = name if name == "merge-into" else "auto"
            self.command = ("merge", "--staging-path", staging, "--strategy", strategy, *table)

    def check(self):
        self.cli("gaps", "--table", self.table)
        found = indexes(self.table, self.log.url) if stored(self.table) else []
        assert len(found) == len(set(found))
        assert self.rows is None or rows(self.table) == self.rows
        self.run_again()
        assert self.rows is None or rows(self.table) == self.rows
        assert_equals_log(self.table, self.log)

    def run_again(self):
        self.cli(*self.command)

    def was_unfinished(self, result):
        """A command prints its report as soon as its work is done."""
        return result.code == -signal.SIGKILL and not result.out


class FollowerScene(Scene):
    def __init__(self, cli, log, place, spawn):
        super().__init__(cli, log, place, "follow")
        self.command += ("--poll", 0.01, "--commit-every", 0.01)
        self.spawn = spawn

    def run_again(self):
        follower = self.spawn(*self.command)
        wait_until(lambda: stored(self.table) == self.log.size)
        follower.terminate()
        assert Result.of(follower).code == 0

    def was_unfinished(self, result):
        return result.code == -signal.SIGKILL and stored(self.table) < self.log.size


def pytest_generate_tests(metafunc):
    if "round_" in metafunc.fixturenames:
        metafunc.parametrize("round_", range(metafunc.config.getoption("crashes")))


# Start-up takes longer than the work, so the delay is counted from the first lock.
KILLER = """
    import os, threading
    from ctingest_delta_sink.storage.factory import locate

    Store = type(locate({place!r}))
    lock = Store.lock

    def timed(*args, **options):
        Store.lock = lock
        timer = threading.Timer(float(os.environ["KILL_AFTER"]), os.kill, [os.getpid(), 9])
        timer.daemon = True
        timer.start()
        return lock(*args, **options)

    if "KILL_AFTER" in os.environ and os.getpid() != {tests}:
        from ctingest_delta_sink.maintenance import bins, reordering

        bins._MAX_FILE_ROWS, reordering._BUCKET_BYTES, reordering._MEMORY_BYTES = {limits}
        Store.lock = timed
"""


@pytest.mark.parametrize("name", [*COMMANDS, "follow"])
def test_a_kill_during_the_work_loses_nothing(cli, shared, spawn, install, place, name, round_):
    rng = random.Random(f"{name} {place == '.'} {round_}")
    longest = (0.1 if name in ("merge", "optimize") else 0.3) * (1 if place == "." else 3)
    log = shared(tables_before, name, 600)
    limits = (300, 50_000, 0) if name == "cluster" else [*map(resolve_name, LIMITS)]
    install("killer", KILLER.format(place=place, tests=os.getpid(), limits=limits))
    # If the work ends before the kill, that shows nothing, so start again with an earlier kill.
    for attempt in range(8):
        folder = f"{place}/{attempt}"
        if name == "follow":
            scene = FollowerScene(cli, log, folder, spawn)
        else:
            scene = Scene(cli, log, folder, name)
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("KILL_AFTER", str(delay := rng.uniform(0, longest)))
            result = Result.of(spawn(*scene.command, "--json"))
        assert result.code in (0, -signal.SIGKILL), result
        if scene.was_unfinished(result):
            break
        longest = delay / 2
    else:
        pytest.fail("every kill came after the work had ended")
    scene.check()


@pytest.mark.parametrize("landed", [False, True], ids=["nothing stored", "it landed"])
@pytest.mark.parametrize("name", COMMANDS)
def test_a_failure_of_each_storage_step_loses_nothing(cli, shared, place, name, landed, request):
    log, store, failed = shared(tables_before, name, 8), type(locate(place)), set()
    writes = ("put", "put_draft", "publish", "create", "adopt", "sync", "delete")
    steps = [*((store, step) for step in writes), (DeltaTable, "create"), (TableMerger, "execute")]
    every_call = request.config.getoption("crashes") > 1
    for round_ in count():
        scene, calls, before = Scene(cli, log, f"{place}/{round_}", name), [], len(failed)

        def failing(owner, step, calls=calls, before=before):
            real = getattr(owner, step)

            def call(*args, **options):
                calls.append((owner, step))
                # A quick round fails the first call of each step. A long one fails each call.
                key = (owner, step, calls.count((owner, step)) * every_call)
                if key in failed or len(failed) > before:
                    return real(*args, **options)
                failed.add(key)
                if landed:
                    real(*args, **options)
                raise (
                    Error("the store failed; try again") if owner is store else OSError("it failed")
                )

            return call

        with pytest.MonkeyPatch.context() as patch:
            for limit, value in zip(LIMITS, (4, 1, 0), strict=True) if name == "cluster" else ():
                patch.setattr(limit, value)
            for owner, step in steps:
                patch.setattr(owner, step, failing(owner, step))
            result = cli(*scene.command, code=None)
        if result.code == 0:
            assert_equals_log(scene.table, log)
        scene.check()
        if len(failed) == before:
            break
    assert len(failed) >= 4


def final_path(path):
    """A commit is synced under a temporary name, and then linked."""
    return Path(re.sub(r"#\d+$", "", str(path))).resolve()


@pytest.fixture
def events(monkeypatch):
    """The order in which files are synced, and commits are made."""
    found, fsync = [], disk.fsync
    monkeypatch.setattr(disk, "fsync", lambda path: (fsync(path), found.append(final_path(path))))
    commit = LocalStore.create

    def noted(self, *args):
        found.append(f"commit to {self.root.name}")
        return commit(self, *args)

    monkeypatch.setattr(LocalStore, "create", noted)
    return found


def resolved(*paths):
    return {each.resolve() for path in map(Path, paths) for each in (path, path.parent)}


def test_files_are_synced_before_their_commit_and_the_commit_before_it_is_reported(
    log, fill, events
):
    fill(log, "ct", (0, 40))
    at = events.index("commit to ct")
    assert resolved(*data_files("ct"), "ct") <= set(events[:at])
    assert resolved(f"ct/_delta_log/{1:020}.json") <= set(events[at:])


def test_what_a_merge_wrote_is_synced_before_staged_rows_go(cli, log, fill, events, strategy):
    fill(log, "stg", (0, 40))
    events.clear()
    cli("merge", "--staging-path", "stg", "--table", "ct", "--strategy", strategy)
    written = resolved(*data_files("ct"), *Path("ct/_delta_log").glob("*.json"))
    assert written <= set(events[: events.index("commit to stg")])


def test_a_full_disk_is_an_error_that_loses_nothing(cli, log, fill, monkeypatch):
    fill(log, "ct", (0, 10))
    before, write = data_files("ct"), Path.write_bytes

    def half(path, data):
        write(path, bytes(data)[: len(data) // 2])
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as patch:
        patch.setattr(Path, "write_bytes", half)
        result = cli("run", "--from", 0, "--table", "ct", "--json", code=1)
    assert "No space left" in result.json["error"]
    assert (result.spans("missing"), data_files("ct")) == ([(10, 40)], before)
    cli("run", "--from", 0, "--table", "ct")
    assert_equals_log("ct", log)
