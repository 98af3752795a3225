"""The watcher's alerts and inventory, as the server reads them."""
