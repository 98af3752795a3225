"""What a table keeps: `--keep` deletes old rows, and compaction and vacuum tidy its files."""
