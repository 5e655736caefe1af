"""Model observers that search a field for a lesion."""
