"""Measurements, curves and recommendations."""
