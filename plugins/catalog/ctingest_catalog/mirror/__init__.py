"""Copying the catalog's versions to `_delta_log`."""
