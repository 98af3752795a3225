"""Data files: their names, and writing and reading them. Nothing here imports deltalake."""
