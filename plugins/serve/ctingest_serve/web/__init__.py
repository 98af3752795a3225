"""The routes for programs, and what all routes share."""
