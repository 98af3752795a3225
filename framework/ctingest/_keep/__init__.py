"""`--keep`: giving up the entries that are older than a period."""
