"""What a search looks for, and how a scan finds it."""
