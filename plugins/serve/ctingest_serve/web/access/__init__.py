"""Who may ask: tokens, sessions, and the checks that keep other sites from using a browser."""
