"""What a search or a filter looks for, and how that is matched against whole columns."""
