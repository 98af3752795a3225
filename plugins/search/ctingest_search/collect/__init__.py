"""Collecting what a search finds: its rows or names, their addresses, and hints."""
