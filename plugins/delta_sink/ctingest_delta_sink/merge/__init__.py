"""Merging a staging table into its main table."""
