"""What the alerts say: about a certificate, a log, a lookback or a period."""
