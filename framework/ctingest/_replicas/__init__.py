"""Replicas: sinks that are kept up to date from the table."""
