"""Every role can be taken from outside."""

from pathlib import Path

from tests.support.tables import rows

SQUARES = """
    from contextlib import nullcontext
    import pyarrow as pa

    SCHEMA = pa.schema({"source_url": pa.string(), "cert_index": pa.int64(), "square": pa.int64()})

    class Squares:
        schema = SCHEMA

        def log_url(self, text):
            return text

        def connect(self, notes):
            return nullcontext(self)

        async def select(self, named):
            return named

        async def size(self, log):
            return 50

        async def fetch(self, spans, deliver):
            for span in spans:
                numbers = [n for n in range(span.start, span.stop) if n != 49]
                numbers *= 2 if span.source_url == "twice" else 1
                columns = [[span.source_url] * len(numbers), numbers, [n * n for n in numbers]]
                await deliver(ctingest.Batch(pa.table(columns, SCHEMA)))

    @ctingest.hookimpl
    def ctingest_source():
        return Squares()
"""


def test_a_source_that_is_not_ct_runs_through_planner_sink_staging_and_merge(
    cli, install, strategy
):
    install("squares", SQUARES)
    flags = ("--plugin", "squares", "--table", "t", "--json")
    for start, stop in ((0, 10), (30, 49)):
        cli("run", *flags, "--log", "squares", "--from", start, "--to", stop)
    assert cli("gaps", *flags).spans("gaps") == [(10, 30)]
    cli("run", *flags, "--staging-path", "s")
    assert (
        cli("merge", *flags, "--staging-path", "s", "--strategy", strategy).json["inserted"] == 20
    )
    cli("optimize", *flags)
    assert rows("t") == [
        {"source_url": "squares", "cert_index": n, "square": n * n} for n in range(49)
    ]


def test_a_sources_missing_and_repeated_entries_are_detected(cli, install):
    install("squares", SQUARES)
    flags = ("run", "--plugin", "squares", "--from", 0, "--json", "--log")
    assert cli(*flags, "squares", code=1).spans("missing") == [(49, 50)]
    assert "gave them twice" in cli(*flags, "twice", code=1).json["error"]


def test_a_route_a_filter_and_a_merger_from_outside(cli, log, install):
    install(
        "mine",
        """
        import pyarrow.compute as pc

        class Even:
            key, column = "even", "cert_index"

            def __call__(self, rows):
                return pc.equal(pc.bit_wise_and(rows["cert_index"], 1), 0)

        class Merger:
            def __init__(self, route):
                self.pair = lambda: route

            def merge(self, progress, checkpoint):
                return ctingest.Merged(inserted=7)

        @ctingest.hookimpl
        def ctingest_filter():
            return Even()

        @ctingest.hookimpl
        def ctingest_route(route):
            return ctingest.Route(route.main, "elsewhere:") if route.main == "mine:" else None

        @ctingest.hookimpl
        def ctingest_merger(route):
            return Merger(route) if route.staging == "elsewhere:" else None
        """,
    )
    assert cli("merge", "--sink", "mine:", "--json").json == {"inserted": 7, "skipped": 0}
    cli("run", "--log", log.url, "--from", 0, "--sink", "jsonl:out")
    assert len(Path("out").read_text().splitlines()) == 20


def test_a_plugin_can_say_what_table_means(cli, log, install):
    install("mine", "@ctingest.hookimpl\ndef ctingest_table(location): return f'jsonl:{location}'")
    cli("run", "--log", log.url, "--from", 0, "--table", "out", "--plugin", "mine")
    assert len(Path("out").read_text().splitlines()) == 40


def test_a_catalog_from_outside_sees_every_commit(cli, log, install):
    source = """
        class Recording:
            def transaction_log(self, store, source_schema):
                from ctingest_delta_sink.seam import DeltaLog

                class Log(DeltaLog):
                    def commit(self, actions):
                        print("commit to", str(store).rpartition("/")[2])
                        return super().commit(actions)

                return Log(store, source_schema)

        @ctingest.hookimpl
        def ctingest_catalog():
            return Recording()
    """
    install("mine", source)
    pair = ("--table", "ct", "--staging-path", "stg")
    assert cli("run", "--log", log.url, "--from", 0, *pair).out == "commit to stg\n"
    assert cli("merge", *pair).out == "commit to ct\ncommit to stg\n"
    assert len(rows("ct")) == 40


def test_optimize_calls_a_plugins_maintainer_before_and_after_its_work(cli, install, log, fill):
    source = """
        class Counter(ctingest.Consumer):
            name = "counter"

            def __init__(self, command):
                self.command = command

            async def catch_up(self, snapshot):
                print(sum(map(len, snapshot.coverage.values())), self.command)

        @ctingest.hookimpl
        def ctingest_consumers(command):
            return [Counter(command)]
    """
    fill(log, "ct-table", (0, 40))
    install("mine", source)
    assert cli("optimize").out == "40 optimize\n" * 2
