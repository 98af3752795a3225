"""The `Source` and `Connection` that the framework calls."""
