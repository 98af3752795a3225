"""The tolerant certificate parser, which reads one certificate at a time."""
