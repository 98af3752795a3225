"""SQL over the table, and reading its rows."""
