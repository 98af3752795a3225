"""The API for the watcher's alerts and inventory."""
