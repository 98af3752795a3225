"""Errors, messages, signals and other basics. Imports nothing else of ctingest."""
