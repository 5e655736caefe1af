"""Noise, NPS, TTF and the other image-quality measures of AAPM TG-233."""
