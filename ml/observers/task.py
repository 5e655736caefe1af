"""The detection task: a disc somewhere in a square field, or nowhere."""

from dataclasses import dataclass

import numpy as np
from scipy.special import j1

from ml.types import Floats, UnusableInput

FIELD_MM = 50.0
LOCALIZATION_SLACK_MM = 0.5
DIAMETER_RANGE_MM = (1.0, 25.0)
CONTRAST_RANGE_HU = (1.0, 1000.0)


@dataclass(frozen=True)
class Task:
    """A lesion darker than its surroundings has a negative contrast."""

    diameter_mm: float = 4.0
    contrast_hu: float = 45.0

    def __post_init__(self) -> None:
        for name, value, (low, high), unit in (
            ("diameter", self.diameter_mm, DIAMETER_RANGE_MM, "mm"),
            ("contrast", abs(self.contrast_hu), CONTRAST_RANGE_HU, "HU, of either sign"),
        ):
            if not low <= value <= high:
                raise UnusableInput(f"The lesion's {name} must be {low:g} to {high:g} {unit}.")

    @property
    def acceptance_radius_mm(self) -> float:
        """A mark this close to the lesion's center localizes it."""
        return self.diameter_mm / 2 + LOCALIZATION_SLACK_MM


def disc_spectrum(diameter_mm: float, frequency_per_mm: Floats) -> Floats:
    """The Fourier transform of a disc of 1 HU, in mm^2."""
    phase = np.pi * diameter_mm * frequency_per_mm + 1e-9
    return np.pi / 2 * diameter_mm**2 * j1(phase) / phase
