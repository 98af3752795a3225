"""The catalog's SQL schema and queries, on SQLite, DuckDB and PostgreSQL."""
