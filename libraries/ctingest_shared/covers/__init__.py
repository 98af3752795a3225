"""What an answer covers: the logs and the times that a table holds."""
