"""What a scan would have shown under other settings, and at what dose."""
