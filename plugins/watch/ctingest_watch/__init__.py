"""Alerts for the certificates of some domains, and of their lookalikes."""
