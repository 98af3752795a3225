"""The public names. One that goes has to be named in the changelog."""

import importlib
import inspect
from importlib.resources import files

import pytest

from ctingest._plugin.loader import HOOKS
from tests.project import api_reference
from tests.support.commands import ROOT

PUBLIC = {
    "ctingest": """
        CLUSTER_BY CLUSTER_TIME
        PARTITION_BY Backoff Batch Client Command Connection Context Deliver Driver Error Executor
        FatalError Filter HeadTime Link Merged Merger MetadataStore Metric Missing
        Option Planner
        Plugins Progress Report Retryable Route Settings Sink Source Span
        SupportsClose SupportsCoverage SupportsIndexAt
        SupportsIsEmpty SupportsMetadata
        SupportsReplace SupportsWorkers
        TwoPhaseSink UsageError Writer __version__ canonical_url columns counted
        SupportsHeads
        state_filters streamed first_error hookimpl main
        DERIVED_BY DerivedColumn Floor KeepPolicy Consumer
        Interrupted MAX_INDEX StdoutClosed period_text suggest remember_password
        SupportsColumnChoice
        csv_line
        Folder byte_size columns_read_by Retries run_ahead
        Bookmark Changes Partition Snapshot Table any_partition
        ConnectionHints SinkHints SourceHints
        Channel Check DiskPlan Growth SupportsGrowth
        is_added_column mask_secret read_text redact supports wrap
    """,
    "ctingest.client": "Client",
    "ctingest.commands": "gaps merge run status",
    "ctingest.coverage": """
        SCHEMA IndexSet Keys are_among
        count_keys first_rows from_arrow from_lists keys_of subtract to_arrow
        to_lists unite intersect split_by_url
    """,
    "ctingest.disk": """
        atomic_write cache_folder fsync is_locked lock make_folder publish remedy_for short_hash
        check_writable partial_file state_folder wait_for_lock
    """,
    "ctingest.jobs": """
        Job Recipe Reducer RunStats Scanner SinkHandle cut cut_stripe
        flush_interval open_job run_interruptible interruptible
        LogState stoppable ConsumerHost Consumers Copier Destination Following Loop open_table
        summarize command_line compare_rows
    """,
    "ctingest.monitoring": "renderer serve",
    "ctingest.results": """
        ExportResult FollowResult GapsResult LogRange LogStatus MissingSpan OptimizeResult Plugin
        PluginsResult ReplicaStatus ReplicasResult RunResult StatusResult
        DiskChoice DoctorResult LogEstimate
    """,
    "ctingest.notes": """
        FOLDERS_OF_EACH_LOG FOLDERS_OF_THE_TABLE Record Replaced ReplicaRecord ReplicaRegistry
        ReplicaScope Cutoff is_followed Start read_ends read_starts replica_id set_lineages
    """,
    "ctingest.worker": "serve tune_process",
    "ctingest.testing": "SinkContract TableContract",
    "ctingest.values": "address count duration hexadecimal index interval moment period seconds",
}


@pytest.mark.parametrize("name", PUBLIC)
def test_the_exported_names_are_these(name):
    module = importlib.import_module(name)
    assert sorted(module.__all__) == sorted(PUBLIC[name].split())
    assert all(getattr(module, each) is not None for each in module.__all__)


@pytest.mark.parametrize("module", api_reference.MODULES)
def test_every_public_name_and_member_has_a_docstring(module):
    found = api_reference.public(module)
    assert [each.name for item in found for each in (item, *item.members) if not each.doc] == []


def test_the_api_reference_has_every_public_name():
    assert {*PUBLIC} - {*api_reference.MODULES} == {"ctingest.client"}
    page = api_reference.page()
    assert [name for name in " ".join(PUBLIC.values()).split() if f"**`{name}`**" not in page] == []


def test_no_other_module_looks_public_and_the_package_is_typed():
    names = {path.name for path in files("ctingest").iterdir() if not path.name.startswith("_")}
    modules = {name.removeprefix("ctingest.") for name in PUBLIC if name != "ctingest"}
    assert {name.removesuffix(".py") for name in names} == {"py.typed", *modules}


@pytest.mark.parametrize("hook", HOOKS)
def test_each_hook_has_a_docstring_and_a_test_that_implements_it(hook):
    assert "Called" in inspect.getdoc(
        getattr(importlib.import_module("ctingest._contracts.hooks"), hook)
    )
    assert any(f"def {hook}(" in path.read_text() for path in ROOT.glob("tests/**/test_*.py"))
