"""Interpolation between scattered values that never exceeds a given slope.

A smooth interpolator can overshoot, and a slider would then run backward. This one takes the middle
of the highest and the lowest function that pass through the values within the allowed slopes.
"""

from dataclasses import dataclass

import numpy as np

from ml.types import Floats


@dataclass(frozen=True, eq=False)
class Envelope:
    points: Floats  # (point, axis)
    values: Floats
    rise: Floats  # the steepest rise along each axis
    fall: Floats

    def at(self, points: Floats) -> Floats:
        """Level beyond the outermost points."""
        inside = np.clip(points, self.points.min(axis=0), self.points.max(axis=0))
        low, high = _bounds(inside[:, None] - self.points, self.values, self.rise, self.fall)
        return (low + high) / 2


def fit_envelope(
    points: Floats, values: Floats, *, most_rise: Floats, most_fall: Floats
) -> Envelope:
    """With the gentlest slope that joins the values, up to the limits.

    Where the limits cannot join two values, the earlier one is kept and the later one gives way.
    """
    steps = points[:, None] - points
    rises = values[:, None] - values
    up, down = np.maximum(steps, 0), np.maximum(-steps, 0)
    joinable = rises <= up @ np.minimum(most_rise, 1e6) + down @ np.minimum(most_fall, 1e6)
    joinable &= np.abs(steps).sum(axis=-1) > 0
    slope = np.max(rises[joinable] / np.abs(steps[joinable]).sum(axis=-1), initial=1e-9)
    for _ in range(40):  # what a limited axis cannot climb, the others must
        rise, fall = np.minimum(slope, most_rise), np.minimum(slope, most_fall)
        if np.all((rises <= up @ rise + down @ fall + 1e-12)[joinable]):
            break
        slope *= 1.5
    kept = values.copy()
    for index in range(1, len(kept)):
        kept[index] = np.clip(kept[index], *_bounds(steps[index, :index], kept[:index], rise, fall))
    return Envelope(points, kept, rise, fall)


def _bounds(steps: Floats, values: Floats, rise: Floats, fall: Floats) -> tuple[Floats, Floats]:
    up, down = np.maximum(steps, 0), np.maximum(-steps, 0)
    lowest = (values - up @ fall - down @ rise).max(axis=-1)
    return lowest, (values + up @ rise + down @ fall).min(axis=-1)
