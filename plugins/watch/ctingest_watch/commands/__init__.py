"""The commands `watch` and `inventory`."""
