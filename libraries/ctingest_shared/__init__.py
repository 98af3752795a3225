"""Small modules that several built-in plugins need. They are not public API."""
