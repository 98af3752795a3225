"""A table's transaction log: its versions, and the files of each."""
