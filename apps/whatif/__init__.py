"""Sliders, scenarios, best settings, and training CAPRI-CT."""
