"""The department audit, sign-off, and the trail of who did what."""
