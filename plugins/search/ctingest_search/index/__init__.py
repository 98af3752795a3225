"""The index: sorted keys that lead to rows. It changes the time of a search, never the answer."""
