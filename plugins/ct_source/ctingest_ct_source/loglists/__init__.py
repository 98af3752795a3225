"""Log lists: parsing, downloading and caching."""
