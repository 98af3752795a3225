"""Compaction, vacuum, and deleting the rows that `--keep` gives up."""
