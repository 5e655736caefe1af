"""Reader studies: their cases, their analysis, and observers that learn from them."""
