"""Rebuilds xray.csv. Nothing in it is random, and nothing else needs SpekPy or xraydb.

pip install spekpy==2.5.4 xraydb==4.6.2
python -m ml.physics.build_xray_table
"""

import numpy as np
import spekpy
import xraydb

from ml.physics.xray import ENERGY_KEV, TABLE, TABLE_KVP
from ml.types import Floats

ANODE_ANGLE_DEG = 7
FILTERS_MM = (("Al", 6.8), ("Cu", 0.1))  # a half-value layer near 8 mm Al at 120 kV
FORMULAS = {"water": "H2O", "pmma": "C5H8O2", "aluminum": "Al", "iodine": "I", "bismuth": "Bi"}


def spectrum(kvp: float) -> Floats:
    """Photons per keV, mm^2 and mAs, at 1 m."""
    tube = spekpy.Spek(kvp=kvp, th=ANODE_ANGLE_DEG, dk=1).multi_filter(FILTERS_MM)
    kev, per_cm2 = map(np.array, tube.get_spectrum())
    return np.interp(ENERGY_KEV, kev, per_cm2, right=0) / 100


def main() -> None:
    air = spekpy.Spek(kvp=120).muen_air_data.get_muen_over_rho_air(ENERGY_KEV)
    columns = {"kev": ENERGY_KEV, "air_absorption": air}
    for name, formula in FORMULAS.items():
        columns[name] = xraydb.material_mu(formula, ENERGY_KEV * 1000, density=1)
    columns |= {f"kv{kvp}": spectrum(kvp).round() for kvp in TABLE_KVP}
    rows = np.column_stack(list(columns.values()))
    np.savetxt(TABLE, rows, "%.5g", ",", header=",".join(columns), comments="")


if __name__ == "__main__":
    main()
