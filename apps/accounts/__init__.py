"""Users, their tokens, and the way in for the first of them."""
