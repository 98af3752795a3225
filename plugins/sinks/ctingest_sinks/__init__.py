"""Three plain sinks: JSON Lines, PostgreSQL and Kafka."""
