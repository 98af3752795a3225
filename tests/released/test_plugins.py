"""Plugins that drive a job, or take the place of a built-in one, keep working."""

from pathlib import Path

from tests.support.tables import assert_equals_log

JOBS = """
    import trio
    from ctingest import jobs
    from ctingest.coverage import IndexSet

    class Refusal(ctingest.FatalError):
        def __init__(self, count):
            self.cause = count

        def __str__(self):
            return f"{self.cause} is too few; fetch more"

    async def work(context):
        async with jobs.open_job(context) as job:
            (log,) = await job.connection.select(context.settings["log"])
            gaps = {log: IndexSet.spanning(0, await job.connection.size(log))}
            tally = await job.fetch(gaps=gaps, writer=await job.sink.writer(), executor=None)
            assert isinstance(tally, jobs.RunStats) and isinstance(job.sink, jobs.SinkHandle)
            assert (job.sink.ledger, job.sink.batch_rows, job.sink.projection.filter) == (None,) * 3
            counts = await job.sink.optimize(
                ctingest.Progress(""), checkpoint=lambda: None, retention=None, incremental=False
            )
        if not tally.written:
            raise Refusal(tally.written)
        return ctingest.Report({"written": tally.written, **counts}, [ctingest.redact("done")])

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
                with open("rows", "a") as file:
                    print(len(batch), file=file)

        @ctingest.hookimpl
        def ctingest_sink(url, settings=None):
            return Sink() if url == "delta:ct" and settings["table"] == "ct" else None
    """
    install("mine", source)
    cli("run", "--log", log.url, "--from", 0, "--table", "ct", "--no-plugin", "delta")
    assert sum(map(int, Path("rows").read_text().split())) == 40
