"""Patterns of names, addresses and hashes, and how they are matched against whole columns."""
