"""`ctingest serve`: web pages, an API and a certstream feed, all read from the table."""
