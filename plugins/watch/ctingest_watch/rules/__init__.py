"""What deserves an alert: the watch list, lookalikes, and what is expected."""
