"""A patient's front as seen from above, and the rest of a body that a scan shows only part of."""

from dataclasses import dataclass

import cv2
import numpy as np
from scipy.interpolate import make_interp_spline

from ml.types import Floats, Mask

GRID_MM = 4.0
COLUMNS = 200
X_MM = (np.arange(COLUMNS, dtype=np.float32) - (COLUMNS - 1) / 2) * GRID_MM


@dataclass(frozen=True, eq=False)
class Skin:
    """Heights above the table, 0 beside the body. Rows run from the head down, columns at X_MM."""

    heights_mm: Floats
    top_z_mm: float  # of the first row; z rises toward the head

    @property
    def z_mm(self) -> Floats:
        return self.top_z_mm - GRID_MM * np.arange(len(self.heights_mm))


def front_heights_mm(cover: Floats, table_row: float) -> Floats:
    """(slice, column) heights from the share of each (slice, row, column) pixel that is body."""
    solid: Mask = cover >= 0.5
    first = solid.argmax(axis=1)[:, None]
    inside = np.take_along_axis(cover, first, axis=1)
    above = np.take_along_axis(cover, np.maximum(first - 1, 0), axis=1) * (first > 0)
    front_row = (first + 1 - inside - above)[:, 0]
    return np.maximum(table_row - front_row, 0) * GRID_MM * solid.any(axis=1)


def skin_from_slices(heights_mm: Floats, z_mm: Floats, middle_column: float) -> Skin:
    """Bring (slice, column) heights at falling `z_mm` onto the grid."""
    grid_mm = np.arange(z_mm[0], z_mm[-1] - 1e-6, -GRID_MM)
    rows = make_interp_spline(-z_mm, heights_mm, k=1)(-grid_mm)
    padded = np.pad(rows, ((0, 0), (COLUMNS, COLUMNS)))
    left = round(middle_column - (COLUMNS - 1) / 2) + COLUMNS
    return Skin(padded[:, left : left + COLUMNS].astype(np.float32), float(z_mm[0]))


def smooth_noise(rng: np.random.Generator, shape: tuple[int, ...], cell: float) -> Floats:
    """A field with an SD near 1 that changes over `cell` pixels."""
    coarse = rng.standard_normal([int(size / cell) + 2 for size in shape], np.float32)
    return np.asarray(cv2.resize(coarse, shape[::-1], interpolation=cv2.INTER_CUBIC), np.float32)


def half_chord(offset_mm: Floats, radius_mm: Floats | float, power: float = 2.0) -> Floats:
    """The height of a superellipse, as a share of its greatest, at an offset from its middle."""
    inside = 1 - np.minimum((np.abs(offset_mm) + 1e-3) / np.maximum(radius_mm, 1e-3), 1) ** power
    return inside ** (1 / power)


def continued(skin: Skin, rng: np.random.Generator) -> Skin:
    """A whole body around a piece of one.

    Neck, head and arms follow after a random length, so that they do not tell where the scan
    ended. Nothing here knows where the lungs are.
    """
    heights = skin.heights_mm
    trunk_mm = float(np.median(heights.max(axis=1)))
    above = heights[:0]
    if heights[0].any():
        above = _joined(heights, _head_and_arms(rng, trunk_mm), rng, rng.uniform(0, 110))[::-1]
    below = _joined(heights[::-1], _hips_and_legs(rng, trunk_mm), rng, rng.uniform(80, 220))
    return Skin(np.vstack([above, heights, below]), skin.top_z_mm + GRID_MM * len(above))


def _joined(rows: Floats, part: Floats, rng: np.random.Generator, length_mm: float) -> Floats:
    """Rows that lead outward from `rows[0]`: its slope for a while, then a blend into `part`."""
    inner = rows[min(4, len(rows) - 1)]
    slope = np.clip((rows[0] - inner) / (4 * GRID_MM), -0.6, 0.6) * (inner > 0) * (rows[0] > 0)
    slope = cv2.blur(slope[None], (7, 1))
    lead = round(length_mm / GRID_MM)
    away_mm = GRID_MM * np.arange(1, lead + len(part) + 1, dtype=np.float32)[:, None]
    fade_mm = rng.uniform(2, 60)
    carried = (rows[0] + slope * fade_mm * (1 - np.exp(-away_mm / fade_mm))) * (rows[0] > 0)
    share = np.clip((away_mm - lead * GRID_MM) / rng.uniform(30, 80), 0, 1)
    return np.maximum(carried * (1 - share) + np.pad(part, ((lead, 0), (0, 0))) * share, 0)


def _rounded(offset_mm: Floats, radius_mm: Floats | float, top_mm: Floats | float) -> Floats:
    chord = half_chord(offset_mm, radius_mm)
    return (top_mm - radius_mm * (1 - chord)) * (chord > 0)


def _head_and_arms(rng: np.random.Generator, trunk_mm: float) -> Floats:
    along_mm = np.arange(0, 380, GRID_MM, dtype=np.float32)[:, None]
    neck_mm = rng.uniform(20, 90)
    neck = _rounded(X_MM, rng.uniform(48, 68), trunk_mm * rng.uniform(0.62, 0.9))
    head = half_chord(along_mm - neck_mm - 110, 115, 2.6)
    face = _rounded(X_MM, 78 * head, rng.uniform(215, 290) * (0.6 + 0.4 * head))
    heights = np.maximum(neck * (along_mm < neck_mm + 80), face)
    if rng.random() < 0.8:
        for side in (-1, 1):
            elbow_mm = rng.uniform(120, 220)
            knots = (0, elbow_mm, 380)
            x_mm = np.interp(along_mm, knots, rng.uniform((130, 140, 20), (185, 240, 100)))
            top_mm = np.interp(along_mm, knots, rng.uniform((140, 170, 100), (220, 330, 240)))
            heights = np.maximum(heights, _rounded(X_MM - side * x_mm, rng.uniform(38, 55), top_mm))
    return heights.astype(np.float32)


def _hips_and_legs(rng: np.random.Generator, trunk_mm: float) -> Floats:
    along_mm = np.arange(0, 960, GRID_MM, dtype=np.float32)[:, None]
    knots = (0, 150, 480, 860, 900, 960)
    knee_mm = rng.uniform(120, 260)
    top_mm = np.interp(along_mm, knots, (0.9 * trunk_mm, 0.75 * trunk_mm, knee_mm, 90, 220, 200))
    radius_mm = np.interp(along_mm, knots, (110, 90, 55, 35, 45, 40)) * (trunk_mm / 235) ** 0.5
    apart_mm = np.interp(along_mm, (0, 960), (70, rng.uniform(60, 130)))
    return _rounded(np.abs(X_MM) - apart_mm, radius_mm, top_mm).astype(np.float32)


def dressed(skin: Skin, rng: np.random.Generator) -> Skin:
    """A gown with folds and, half of the time, a blanket that reaches up to a random place."""
    bare = skin.heights_mm
    folds = np.abs(smooth_noise(rng, bare.shape, rng.uniform(5, 14)))
    heights = bare + (bare > 0) * folds * rng.uniform(0.5, 3)
    if rng.random() < 0.5:
        # A cloth spans hollows, and falls from the flanks to the table.
        span = np.ones((2 * rng.integers(2, 8) + 1,) * 2, np.uint8)
        taut = cv2.blur(cv2.morphologyEx(bare, cv2.MORPH_CLOSE, span), (5, 5))
        blanket = np.maximum(taut, bare) + (taut > 0) * (rng.uniform(2, 7) + 2 * folds)
        start = round(rng.uniform(0.25, 0.55) * len(bare))
        heights[start:] = blanket[start:]
    return Skin(heights.astype(np.float32), skin.top_z_mm)
