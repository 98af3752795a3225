"""The small records that are kept in a sink's metadata store. All of this is blocking code."""

from ctingest.notes.records import Record

__all__ = ["Record"]
