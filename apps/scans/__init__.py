"""Uploads to checked, de-identified series, and the viewer."""
