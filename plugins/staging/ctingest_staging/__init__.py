"""Staging, and the gap planner that sees main and staging as one."""
