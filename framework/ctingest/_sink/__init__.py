"""Opening a sink, writing and committing to it, and tracking what it holds."""
