"""The hooks, the protocols that plugins implement, and loading and calling plugins."""
