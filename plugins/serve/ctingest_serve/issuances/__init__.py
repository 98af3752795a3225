"""Cert Spotter's search API."""
