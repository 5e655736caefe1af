"""Files to checked volumes, dose events and tables."""
