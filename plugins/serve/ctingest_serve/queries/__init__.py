"""Queries. Each is a function of a `Client`, and runs in a process that can be killed."""
