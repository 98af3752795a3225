"""Names that could be taken for a domain."""
