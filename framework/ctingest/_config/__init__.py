"""Options, and their values from flags, variables and the config file."""
