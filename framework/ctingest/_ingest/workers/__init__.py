"""Handing tasks to workers: the driver itself, or processes that an executor starts."""
