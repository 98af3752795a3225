"""Access to a table's files, on a local disk or on S3."""
