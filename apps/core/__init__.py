"""What every app shares: durable jobs, the file store, charts, CSV and REST defaults."""
