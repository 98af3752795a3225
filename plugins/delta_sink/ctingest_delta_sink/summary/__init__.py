"""The summary of a table: its files and its coverage, saved so that commands skip the log."""
