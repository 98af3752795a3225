"""Getting entries from a source into a sink: planning, fetching, committing and following."""
