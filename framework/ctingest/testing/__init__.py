"""Conformance kits for sinks and tables. Subclass one in a file that pytest collects."""

from ctingest.testing.sink import SinkContract
from ctingest.testing.table import TableContract

__all__ = ["SinkContract", "TableContract"]
