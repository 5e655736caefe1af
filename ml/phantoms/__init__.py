"""Finding a phantom, its uniform sections and its inserts."""
