"""The batch parser, which reads thousands of ordinary certificates at once with NumPy."""
