"""Reader studies, and the observers that learn from them."""
