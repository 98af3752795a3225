"""The `catalog` commands."""
