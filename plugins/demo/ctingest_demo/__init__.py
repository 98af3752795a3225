"""A CT log on loopback, for the demo, the tests and the benchmarks.

It shares no code with the CT source, so that each is a check on the other.
"""
