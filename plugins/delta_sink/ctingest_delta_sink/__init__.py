"""The Delta Lake sink, and the merger that goes with it."""

KIND = "delta:"
"""The scheme of its sink URLs."""
KEY = ["source_url", "cert_index"]
