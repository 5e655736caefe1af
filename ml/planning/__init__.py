"""Scan planning from a depth camera, refined while the scan runs."""
