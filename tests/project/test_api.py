"""What programs may be written against. A name here stays in every later release."""

import importlib
import inspect
from importlib.resources import files

import pytest

from ctingest._plugin.manager import HOOKS
from tests.support.commands import ROOT

PUBLIC = {
    "ctingest": """
        PARTITION_BY Batch Command Connection Context Deliver Driver Error Executor Filter Final
        Link Merged Merger
        Metric Missing Notes Option Planner Progress Report Retryable Route Settings Sink Source
        Span TwoPhaseSink UsageError Writer __version__ canonical_url columns counted discreet
        FatalError MetadataStore redact hookimpl main read_text
    """,
    "ctingest.coverage": "SCHEMA IndexSet from_arrow keys_of to_arrow",
    "ctingest.disk": "cache_folder fsync is_locked lock make_folder publish",
    "ctingest.jobs": "Job OpenSink RunStats SinkHandle Tally cut open_job",
    "ctingest.monitoring": "serve",
    "ctingest.worker": "serve",
    "ctingest.testing": "SinkContract",
    "ctingest.values": "address count duration index interval moment seconds",
}


@pytest.mark.parametrize("name", PUBLIC)
def test_the_exported_names_are_these_and_each_is_documented(name):
    module, page = importlib.import_module(name), (ROOT / "docs/plugins.md").read_text()
    assert sorted(module.__all__) == sorted(PUBLIC[name].split())
    assert [each for each in module.__all__ if f"`{each}`" not in page] == []
    assert all(getattr(module, each) is not None for each in module.__all__)


def test_no_other_module_looks_public_and_the_package_is_typed():
    names = {path.name for path in files("ctingest").iterdir() if not path.name.startswith("_")}
    assert names == {"py.typed", *(f"{name[9:]}.py" for name in PUBLIC if name != "ctingest")}


@pytest.mark.parametrize("hook", HOOKS)
def test_each_hook_has_a_docstring_and_a_test_that_implements_it(hook):
    assert "Called" in inspect.getdoc(
        getattr(importlib.import_module("ctingest._plugin.hookspecs"), hook)
    )
    assert any(f"def {hook}(" in path.read_text() for path in ROOT.glob("tests/**/test_*.py"))
