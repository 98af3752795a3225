"""Sending alerts from the outbox."""
