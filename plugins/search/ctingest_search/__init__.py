"""Finding certificates by name: the `search` command, and `--match` for sinks."""
