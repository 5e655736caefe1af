"""The Django apps, which store, schedule and show what `ml` computes."""
