"""What a slice measures: its longest water-equivalent paths, and how its two sides compare."""

import cv2
import numpy as np
from scipy.ndimage import uniform_filter1d

from ml.dose.sections import Section
from ml.simulation.skin import GRID_MM
from ml.types import Floats, Mask

SMOOTHING_MM = 20


def water_density(section: Section, pixel_mm: float) -> Floats:
    """The patient alone on the planning grid, where water is 1 and air is 0."""
    body = section.trunk if section.body is None else section.body
    with_rim = cv2.dilate(body.view(np.uint8), np.ones((3, 3), np.uint8))
    return on_grid(np.maximum(section.image / 1000 + 1, 0) * with_rim, pixel_mm)


def on_grid(image: Floats | Mask, pixel_mm: float) -> Floats:
    scale = pixel_mm / GRID_MM
    method = cv2.INTER_AREA if scale <= 1 else cv2.INTER_LINEAR
    resized = cv2.resize(image.astype(np.float32), None, fx=scale, fy=scale, interpolation=method)
    return np.asarray(resized, np.float32)


def longest_paths_mm(density: Floats) -> Floats:
    """(slice, 2): the AP and lateral WED of (slice, row, column) densities on the grid."""
    width = round(SMOOTHING_MM / GRID_MM)
    projections = (density.sum(axis=axis) * GRID_MM for axis in (1, 2))
    return np.column_stack(
        [uniform_filter1d(p, width, axis=1, mode="constant").max(axis=1) for p in projections]
    )


def side_differences(density: Floats, trunk: Floats) -> Floats:
    """Per slice, by what share the WED of the trunk's denser half exceeds that of the other.

    The halves have the same area, so that one breast or one raised shoulder does not count.
    """
    area = trunk.sum(axis=1)
    mass = (density * trunk).sum(axis=1)
    half = area.sum(axis=1, keepdims=True) / 2
    in_first = np.clip((half - area.cumsum(axis=1) + area) / np.maximum(area, 1e-6), 0, 1)
    halves = np.array([(mass * share).sum(axis=1) for share in (in_first, 1 - in_first)]) + 1e-6
    return np.sqrt(halves.max(axis=0) / halves.min(axis=0)) - 1
