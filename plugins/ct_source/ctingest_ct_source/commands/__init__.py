"""The `verify` and `logs` commands."""
