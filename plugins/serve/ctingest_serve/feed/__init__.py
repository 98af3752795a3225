"""The feed: the rows that each commit adds, as certstream messages."""
