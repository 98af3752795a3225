"""The RFC 6962 and static CT APIs, archives, and the downloader that they share."""
