"""Body outlines and water-equivalent diameter."""
