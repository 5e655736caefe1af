"""Interpolation between scattered values that never exceeds a given slope.

A smooth interpolator can overshoot, and a slider would then run backward. This one takes the middle
of the highest and the lowest function that pass through the values within the allowed slopes.
"""

from dataclasses import dataclass

import numpy as np
from scipy.spatial.distance import cdist

from ml.types import Floats

_STEEPEST = 1e3  # stands for no limit
_ROUNDING = 1e-9


@dataclass(frozen=True, eq=False)
class Envelope:
    points: Floats  # (point, axis)
    values: Floats
    rise: Floats  # the steepest rise along each axis
    fall: Floats

    def at(self, points: Floats) -> Floats:
        """Level beyond the outermost points."""
        inside = np.clip(points, self.points.min(axis=0), self.points.max(axis=0))
        gain, loss = _reach(inside, self.points, self.rise, self.fall)
        return ((self.values + gain).min(axis=1) + (self.values - loss).max(axis=1)) / 2


def fit_envelope(
    points: Floats, values: Floats, *, most_rise: Floats, most_fall: Floats
) -> Envelope:
    """With the gentlest slope that joins the values, up to the limits.

    Where the limits cannot join two values, the earlier one is kept and the later one gives way.
    """

    def slopes(slope: float) -> tuple[Floats, Floats]:
        return np.minimum(slope, most_rise), np.minimum(slope, most_fall)

    def joined(slope: float) -> np.ndarray:
        return gaps <= _reach(points, points, *slopes(slope))[0] + _ROUNDING

    gaps, distances = values[:, None] - values, cdist(points, points, "cityblock")
    joinable = joined(_STEEPEST) & (distances > 0)
    slope = np.max(gaps[joinable] / distances[joinable], initial=_ROUNDING)
    while slope < _STEEPEST and not joined(slope)[joinable].all():
        slope *= 1.5  # what a limited axis cannot climb, the others must
    gain, loss = _reach(points, points, *slopes(slope))
    kept = values.copy()
    for n in range(1, len(kept)):
        kept[n] = np.clip(kept[n], (kept - loss[n])[:n].max(), (kept + gain[n])[:n].min())
    return Envelope(points, kept, *slopes(slope))


def _reach(ends: Floats, starts: Floats, rise: Floats, fall: Floats) -> tuple[Floats, Floats]:
    """(end, start): the most that a value can gain, and lose, on the way."""
    mean, lean = (rise + fall) / 2, (rise - fall) / 2
    either_way = cdist(ends * mean, starts * mean, "cityblock")
    forward = (ends @ lean)[:, None] - starts @ lean
    return either_way + forward, either_way - forward
