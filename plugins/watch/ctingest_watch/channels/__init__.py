"""The built-in channels. Each has a small plugin, which imports it only when it is needed."""
