"""Conformance kits for sinks and tables. Subclass one in a file that pytest collects."""

from ctingest._kits.sink import SinkContract
from ctingest._kits.table import TableContract

__all__ = ["SinkContract", "TableContract"]
