"""Logs, signed tree heads and entries, as plain data."""
