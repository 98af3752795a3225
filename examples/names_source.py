"""A ctingest source whose logs are text files that only grow, with a name on each line."""

from contextlib import nullcontext
from pathlib import Path

import pyarrow as pa
import trio

import ctingest

SCHEMA = pa.schema(
    {"source_url": pa.string(), "cert_index": pa.int64(), "all_domains": pa.list_(pa.string())}
)


class NamesSource:
    """Holds only settings, of which this source has none, since workers get a pickled copy."""

    schema = SCHEMA

    def log_url(self, text):
        return f"file://{Path(text.removeprefix('file://')).resolve()}"

    def connect(self, notes):
        return nullcontext(NamesConnection())


class NamesConnection:
    async def select(self, named):
        return [NamesSource().log_url(text) for text in named]

    async def size(self, log):
        return len(await read_names(log))

    async def fetch(self, spans, deliver):
        log = spans[0].source_url  # the spans of one call are all of one log
        names = await read_names(log)
        for span in spans:
            rows = [
                {"source_url": log, "cert_index": index, "all_domains": [name]}
                for index, name in enumerate(names[span.start : span.stop], span.start)
            ]
            await deliver(ctingest.Batch(pa.Table.from_pylist(rows, SCHEMA)))


async def read_names(log):
    try:
        text = await trio.Path(log.removeprefix("file://")).read_text("utf-8")
    except (OSError, UnicodeError) as error:
        raise ctingest.Error(f"cannot read {log}: {error}", remedy="check --log") from error
    # A last line with no line break may still be being written.
    return text.split("\n")[:-1]


@ctingest.hookimpl
def ctingest_source():
    return NamesSource()
