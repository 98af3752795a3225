"""Tasks: some spans of one log, fetched, buffered and written by one worker."""
