"""The batch decoder, which turns thousands of entries into Arrow rows at once."""
