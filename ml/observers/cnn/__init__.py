"""The two CNN observers. Only the modules that run a network import torch."""

from pathlib import Path

SHIPPED_WEIGHTS = Path(__file__).with_name("weights")
