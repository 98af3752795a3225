"""Benchmarks of what reads the table: searches, alerts and the server."""
