"""Finding certificates: the commands `search` and `index`, and `--match` for sinks."""
