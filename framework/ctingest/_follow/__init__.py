"""The live service: a tail for each log, one committer for all, its state, and its metrics."""
