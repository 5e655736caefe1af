"""Ring artifacts, which circle the isocenter and change slowly along the scan."""

import math

import numpy as np

from ml.phantoms.geometry import Circle, Grid
from ml.types import Floats, Mask

RING_EVIDENCE = 3.0  # times the energy found about places that are not the isocenter
SLICES_EACH_SIDE = 3


def remove_rings(images: Floats, grid: Grid, mask: Mask, region: Circle) -> None:
    """Subtract rings in place if there are any. The isocenter is sought from two likely places."""
    step = max(1, round(0.9 / grid.pixel_mm))
    sparse = np.zeros_like(mask)
    sparse[::step, ::step] = mask[::step, ::step]
    values = images[:, ::step, ::step].mean(axis=0)[mask[::step, ::step]]
    rows, columns = np.nonzero(sparse)
    x_mm, y_mm = grid.x_mm[columns], grid.y_mm[rows, 0]
    width_mm = grid.pixel_mm * step

    def energy(center: complex) -> float:
        ring = (np.sqrt((x_mm - center.real) ** 2 + (y_mm - center.imag) ** 2) / width_mm).astype(
            int
        )
        counts = np.bincount(ring)
        return float(np.mean(np.bincount(ring, values)[counts > 0] ** 2 / counts[counts > 0]))

    phantom = complex(region.x_mm, region.y_mm)
    center = max((0j, phantom), key=energy)
    elsewhere = np.mean(
        [energy(phantom + region.radius_mm * 0.8 * way) for way in (1j, -1, 1 - 1j)]
    )
    if energy(center) <= RING_EVIDENCE * elsewhere:
        return
    for stride_mm in (2.0, 1.0, 1.0, 0.5, 0.25):
        center = max((center + stride_mm * way for way in (0, 1, -1, 1j, -1j)), key=energy)

    ring = (grid.distance_mm(Circle(center.real, center.imag, math.inf)) / width_mm)[mask].astype(
        int
    )
    counts = np.maximum(np.bincount(ring), 1)
    profiles = np.array([np.bincount(ring, image[mask]) / counts for image in images])
    for index, image in enumerate(images):
        # A profile shared with its neighbors takes little of a slice's own noise with it.
        near = profiles[max(0, index - SLICES_EACH_SIDE) : index + SLICES_EACH_SIDE + 1]
        image[mask] -= near.mean(axis=0)[ring]
