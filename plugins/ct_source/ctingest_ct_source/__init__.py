"""The Certificate Transparency source: RFC 6962 and static CT logs, decoded to Arrow."""
