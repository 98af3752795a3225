"""What plugins implement. Start with `hooks`, then `source`, `planner`, `sink` and `merger`."""
