"""Scanners, their protocols, and the task and dose that a physicist states for each."""
