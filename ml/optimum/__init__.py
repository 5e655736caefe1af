"""LAUC against dose, and the lowest dose that does the task."""
