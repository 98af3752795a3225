"""Reading, writing, committing and compacting the data files of one table."""
