"""Deciding what to fetch: the range, the ceiling and the gaps of each log."""
