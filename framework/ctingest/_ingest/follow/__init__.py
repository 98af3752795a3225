"""The `follow` service: a tail for each log, and one buffer that all of them commit through."""
