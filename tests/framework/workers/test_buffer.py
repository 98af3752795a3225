import pyarrow as pa
import pytest
import trio
import trio.testing

from ctingest import Batch, Span
from ctingest._ingest.runner import Limits, TaskRunner
from ctingest._plugin.guard import Guard
from ctingest._plugin.source_handle import SourceHandle


class SlowSource:
    """An hour into the run, delivers one row that it has held for `age` seconds, and then hangs."""

    def __init__(self, age):
        self.age = age

    async def fetch(self, spans, deliver):
        await trio.sleep(3600)
        await deliver(Batch(pa.table({"source_url": ["log"], "cert_index": [0]}), age=self.age))
        await trio.sleep(3600)


class TimedWriter:
    batch_rows = 10

    async def write(self, batch):
        self.written_at = trio.current_time()


async def ignore(event):
    pass


@pytest.mark.parametrize("age", [0, 45, 60])
def test_a_row_is_written_within_a_minute_of_its_download(age):
    async def run():
        runner = TaskRunner(SourceHandle(SlowSource(age), Guard()), writer, Limits(1, 10, 1 << 20))
        await runner.run([Span("log", 0, 2)], ignore)

    writer = TimedWriter()
    trio.run(run, clock=trio.testing.MockClock(autojump_threshold=0.01))
    assert writer.written_at - (3600 - age) == 60
