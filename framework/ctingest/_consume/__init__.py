"""Running consumers beside a command, in one loop that retries and reports for all of them."""
