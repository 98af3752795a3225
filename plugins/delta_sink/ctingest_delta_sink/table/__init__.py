"""One table: its snapshot, its rows, and commits to it."""
