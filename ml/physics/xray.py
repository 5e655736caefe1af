"""Tube spectra (SpekPy) and attenuation coefficients (xraydb), from a shipped table."""

from functools import cache
from pathlib import Path
from typing import Literal

import numpy as np

from ml.types import Floats

TABLE = Path(__file__).with_name("xray.csv")
TABLE_KVP = tuple(range(60, 151, 10))
ENERGY_KEV = np.arange(15.5, 150)
PMMA_G_CM3 = 1.19

Substance = Literal["water", "pmma", "aluminum", "iodine", "bismuth", "air_absorption"]


def mass_coefficient(substance: Substance) -> Floats:
    """In cm^2/g at ENERGY_KEV: attenuation, or for air the absorption of energy."""
    return _table()[substance]


def tube_spectra() -> Floats:
    """(TABLE_KVP, ENERGY_KEV): photons per keV, mm^2 and mAs at 1 m, behind a body filter."""
    return np.array([_table()[f"kv{kvp}"] for kvp in TABLE_KVP])


@cache
def _table() -> np.ndarray:
    return np.genfromtxt(TABLE, delimiter=",", names=True)
