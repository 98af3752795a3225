"""Plugins that were written against the release, and use its names, keep working."""

import sys
from pathlib import Path

import pytest

from tests.support.tables import assert_equals_log

KEEPER = """
    calls = []

    class Keeper:
        def __init__(self, text):
            self.text = text

        def history(self, store, source_schema, settings):
            from ctingest_delta_sink import seam

            class Subclass(seam.DeltaLog):
                def claim(self):
                    calls.append("claim")
                    super().claim()

                def settle(self):
                    calls.append("settle")
                    return super().settle()

            class Wrapper:
                spans_tables, forgetting = False, "ask the keeper"

                def __init__(self):
                    self._log = Subclass(store, source_schema)

                def __getattr__(self, name):
                    released = "header open listing advance claim catch_up create sync checkpoint"
                    released += " settle removed_since expire erase finish_erasing metrics close"
                    if name not in released.split():
                        raise AttributeError(name)
                    return getattr(self._log, name)

                def commit(self, actions):
                    return self._log.commit({self._log: actions[self]})

            return Subclass(store, source_schema) if self.text == "subclass" else Wrapper()

    @ctingest.hookimpl
    def ctingest_options():
        return [ctingest.Option("catalog", "where histories are kept", "KIND", Keeper)]
"""


@pytest.mark.parametrize("kind", ["subclass", "wrapper"])
def test_a_keeper_of_histories_is_found_by_its_setting(cli, install, log, kind):
    module = install("keeper", KEEPER)
    flags = ("--no-plugin", "catalog", "--catalog", kind, "--table", "ct")
    cli("run", "--log", log.url, "--from", 0, "--staging-path", "stg", *flags)
    cli("merge", "--staging-path", "stg", *flags)
    assert_equals_log("ct", log)
    assert set(sys.modules[module].calls) == {"claim", "settle"}


JOBS = """
    import trio
    from ctingest import jobs
    from ctingest.coverage import IndexSet

    class Refusal(ctingest.Final):
        def __init__(self, count):
            self.cause = count

        def __str__(self):
            return f"{self.cause} is too few; fetch more"

    async def work(context):
        async with jobs.open_job(context) as job:
            (log,) = await job.connection.select(context.settings["log"])
            gaps = {log: IndexSet.spanning(0, await job.connection.size(log))}
            tally = await job.fetch(gaps=gaps, scribe=await job.sink.writer(), executor=None)
            assert isinstance(tally, jobs.Tally) and isinstance(job.sink, jobs.OpenSink)
            assert (job.sink.ledger, job.sink.batch_rows, job.sink.thinning.filter) == (None,) * 3
            counts = await job.sink.optimize(
                ctingest.Progress(""), checkpoint=lambda: None, retention=None, lazily=False
            )
        if not tally.written:
            raise Refusal(tally.written)
        return ctingest.Report({"written": tally.written, **counts}, [ctingest.discreet("done")])

    @ctingest.hookimpl
    def ctingest_commands():
        run = lambda context: trio.run(work, context)
        return [ctingest.Command("copy", "Copy", run, ("logs", "storage"))]
"""


def test_a_command_drives_a_job(cli, install, log):
    install("copier", JOBS)
    assert cli("copy", "--log", log.url, "--json").json["written"] == 40
    assert_equals_log("ct-table", log)
    result = cli("copy", "--log", log.url, "-q", code=1)
    assert result.line == "error: 0 is too few; fetch more"


def test_a_sink_can_replace_the_delta_plugin(cli, install, log):
    source = """
        class Sink:
            notes = read = "attributes that are no methods"

            def write(self, batch):
                print(len(batch), file=open("rows", "a"), flush=True)

        @ctingest.hookimpl
        def ctingest_sink(url, settings=None):
            return Sink() if url == "delta:ct" and settings["table"] == "ct" else None
    """
    install("mine", source)
    cli("run", "--log", log.url, "--from", 0, "--table", "ct", "--no-plugin", "delta")
    assert sum(map(int, Path("rows").read_text().split())) == 40


@pytest.mark.parametrize("topic", ["staging", "writing", "lag", "detaching"])
def test_a_plugins_own_topic_does_not_reach_built_in_commands(cli, install, topic):
    source = f"""
        @ctingest.hookimpl
        def ctingest_options():
            return [ctingest.Option("place", "", "PLACE", topic={topic!r}, is_argument=True)]

        @ctingest.hookimpl
        def ctingest_commands():
            run = lambda context: ctingest.Report({{"place": context.settings["place"]}}, None)
            return [ctingest.Command("mine", None, run, ({topic!r},))]
    """
    install("mine", source)
    assert cli("mine", "here", "--json").json == {"place": "here"}
    for command in ("run", "gaps", "catalog status", "catalog detach"):
        assert "PLACE" not in cli(*command.split(), "--help").out
