"""Reading, matching and formatting certificates, for the built-in plugins. It is not public API."""
