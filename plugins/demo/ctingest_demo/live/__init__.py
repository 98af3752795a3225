"""`ctingest demo --serve`."""
