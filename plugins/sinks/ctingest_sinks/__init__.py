"""Two plain sinks: JSON Lines and PostgreSQL."""
