"""What following will fetch and store, and how long the disk lasts. `doctor` and `follow` ask."""
