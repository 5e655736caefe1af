"""Fitting a blurred disc to a rod in an averaged image."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import chndtr

from ml.phantoms.geometry import Circle, Grid
from ml.types import Floats

BLURS_MM = np.geomspace(0.25, 2.0, 16)


@dataclass(frozen=True)
class Disc:
    circle: Circle
    contrast_hu: float
    background_hu: float
    blur_mm: float  # the SD of the Gaussian that blurs it


def fit_disc(
    image: Floats,
    grid: Grid,
    near: Circle,
    diameters_mm: Sequence[float],
    *,
    contrast_range_hu: tuple[float, float] = (-np.inf, np.inf),
    search: bool = True,
) -> Disc:
    """The best of these diameters within about 2 mm of `near`, or on it without `search`.

    Blur spreads a rod but keeps its integral, so the contrast is the rod's own, not its peak's.
    """
    reach_mm = max(diameters_mm) / 2 + 5
    part, rows, columns = grid.around(Circle(near.x_mm, near.y_mm, reach_mm + 2))
    patch = image[rows, columns]
    radii_mm = (np.arange(round(reach_mm / 0.2)) + 0.5) * 0.2
    shapes = [(d / 2, blur) for d in diameters_mm for blur in BLURS_MM]
    models = np.array([chndtr((r / b) ** 2, 2, (radii_mm / b) ** 2) for r, b in shapes])

    def fit(center: complex) -> tuple[float, Disc]:
        rings = (part.distance_mm(Circle(center.real, center.imag, 0)) / 0.2).astype(int).ravel()
        counts = np.bincount(rings, minlength=len(radii_mm))[: len(radii_mm)]
        sums = np.bincount(rings, patch.ravel(), len(radii_mm))[: len(radii_mm)]
        means = models @ counts / counts.sum()
        centered = models - means[:, None]
        overlap, energy = centered @ sums, centered**2 @ counts
        contrast = np.clip(overlap / energy, *contrast_range_hu)
        explained = 2 * contrast * overlap - contrast**2 * energy
        best = int(explained.argmax())
        background_hu = sums.sum() / counts.sum() - contrast[best] * means[best]
        circle = Circle(center.real, center.imag, shapes[best][0])
        return explained[best], Disc(
            circle, float(contrast[best]), float(background_hu), float(shapes[best][1])
        )

    disc = fit(complex(near.x_mm, near.y_mm))[1]
    for stride_mm in (1.0, 1.0, 0.5, 0.25) if search else ():
        center = complex(disc.circle.x_mm, disc.circle.y_mm)
        disc = max(
            (fit(center + stride_mm * way) for way in (0, 1, -1, 1j, -1j)), key=lambda f: f[0]
        )[1]
    return disc
