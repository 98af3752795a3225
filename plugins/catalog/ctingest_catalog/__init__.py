"""Delta tables that are committed in SQL first, and mirrored to `_delta_log` afterwards."""
