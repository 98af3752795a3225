"""Staging, and the gap planner, which subtracts both main and staging."""
