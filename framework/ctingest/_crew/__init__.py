"""Who does the tasks: the driver itself, or workers that an executor starts."""
