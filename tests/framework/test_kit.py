"""The conformance kit fails sinks that are broken, and says what to mend."""

from pathlib import Path

import pytest

SINK = """
import pyarrow as pa
import ctingest

STORED = {{}}

class Sink:
    def __init__(self, url):
        self.rows = STORED.setdefault(url, {{}})

    def key(self, row):
        return row["source_url"], row["cert_index"]

    def write(self, batch):
        self.rows.update({{self.key(row): row for row in batch.to_pylist()}})

    def coverage(self):
        spans = [(r["source_url"], r["cert_index"], r["cert_index"] + 1) for r in self.rows.values()]
        return pa.table([[s[n] for s in spans] for n in range(3)], ["source_url", "start", "stop"])

class Broken(Sink):
{flaw}

@ctingest.hookimpl
def ctingest_sink(url):
    return Broken(url) if url.startswith("mine:") else None
"""

TEST = """
import broken
from ctingest.testing import SinkContract

class TestMine(SinkContract):
    flags = ["--plugin", "broken"]

    def url(self, folder):
        return f"mine:{folder}"

    def read(self, url):
        return list(broken.STORED.get(url, {}).values())
"""

FLAWS = {
    "flush in write()": """
    held = ()
    def write(self, batch):
        self.held += (batch,)
    def close(self):
        for batch in self.held:
            super().write(batch)""",
    "key them by both": """
    def key(self, row):
        return row["cert_index"]""",
    "accept a key twice": """
    def write(self, batch):
        assert not any(self.key(row) in self.rows for row in batch.to_pylist()), "duplicate key"
        super().write(batch)""",
    "skip the keys that it holds": """
    def key(self, row):
        return object()""",
    "one past the last index": """
    def coverage(self):
        spans = super().coverage()
        return spans.set_column(2, "stop", spans["start"])""",
    "store it unchanged": """
    def write(self, batch):
        super().write(batch)
        for row in self.rows.values():
            row["subject_aggregated"] = row["subject_aggregated"][:255]""",
}


@pytest.mark.parametrize("says", [None, *FLAWS])
def test_a_broken_sink_fails_with_its_remedy(pytester, says):
    Path("broken.py").write_text(SINK.format(flaw=FLAWS.get(says, "    pass")))
    Path("test_mine.py").write_text(TEST)
    pytester.syspathinsert()
    result = pytester.runpytest("--tb=line", "-p", "no:xdist", "-p", "no:timeout")
    if says is None:
        result.assert_outcomes(passed=6)
    else:
        assert result.ret == 1
        assert says in result.stdout.str()
