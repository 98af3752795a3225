"""Benchmarks that need several machines, for which network namespaces stand."""
