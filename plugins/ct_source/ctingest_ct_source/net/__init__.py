"""HTTP requests to logs: retries, rate limits and concurrency limits."""
