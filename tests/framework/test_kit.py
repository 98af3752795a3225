"""The conformance kit fails sinks that are broken, and says what to mend."""

import subprocess
import sys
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
        keys = [(row["source_url"], row["cert_index"]) for row in self.rows.values()]
        spans = [(url, index, index + 1) for url, index in keys]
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
    "accept keys that it already holds": """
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
def test_a_broken_sink_fails_with_its_remedy(says):
    Path("broken.py").write_text(SINK.format(flaw=FLAWS.get(says, "    pass")))
    Path("test_mine.py").write_text(TEST)
    command = [sys.executable, "-m", "pytest", "--tb=line"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == bool(says)
    assert (says or "6 passed") in result.stdout
