"""The watched names, and the certificate that covers each of them longest."""
