"""Sinks that are fed from the table: `--also`, `export` and `replicas`."""
