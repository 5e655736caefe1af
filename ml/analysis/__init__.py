"""The whole path from a volume to curves, shared by commands, tasks and pages."""
