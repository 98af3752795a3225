"""Turning a log's entries into Arrow rows, thousands at once."""
