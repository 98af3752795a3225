"""`doctor`: whether `follow` would work with these settings, and whether it is working."""
