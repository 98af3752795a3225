"""The pages /alerts and /inventory."""
