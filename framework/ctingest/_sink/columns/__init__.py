"""Choosing columns, and computing the derived ones."""
