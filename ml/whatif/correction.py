"""What the ensemble learned beyond the fitted trend, as a table that needs no network to read."""

from dataclasses import dataclass
from functools import reduce

import numpy as np

from ml.stats.levels import level_weights
from ml.types import Floats
from ml.whatif.settings import KVP, MAS, PITCH, THICKNESS, WED

FEWEST_TECHNIQUES = 8


def table_axes(techniques: Floats) -> Floats:
    """Voltage, the log of the exposure in a slice, and size."""
    exposure = techniques[:, MAS] * techniques[:, THICKNESS] / techniques[:, PITCH]
    return np.column_stack([techniques[:, KVP], np.log(exposure), techniques[:, WED]])


@dataclass(frozen=True)
class Correction:
    """Additions to log noise, linear between the levels of `table_axes` and level beyond them."""

    levels: tuple[tuple[float, ...], ...]
    values: tuple[float, ...]  # the table, flattened

    @property
    def table(self) -> Floats:
        return np.reshape(self.values, [len(levels) for levels in self.levels])

    def at(self, techniques: Floats) -> Floats:
        weights = map(level_weights, table_axes(techniques).T, map(np.array, self.levels))
        return np.einsum("ni,nj,nk,ijk->n", *weights, self.table)

    def limited(self, *, rise_with_exposure: float, fall_per_cm: float) -> "Correction":
        """The nearest table that cannot turn the trend around."""
        exposure, size = np.meshgrid(*self.levels[1:], indexing="ij")
        allowance = rise_with_exposure * exposure - fall_per_cm * size
        # Less its allowance, the table must fall with exposure and rise with size.
        rest = (self.table - allowance)[:, ::-1]
        above = reduce(lambda t, axis: np.maximum.accumulate(t, axis), (1, 2), rest)
        below = reduce(lambda t, axis: np.minimum.accumulate(t, axis), (1, 2), rest[:, ::-1, ::-1])
        middle = (above + below[:, ::-1, ::-1])[:, ::-1] / 2 + allowance
        return Correction(self.levels, tuple(middle.ravel().tolist()))


@dataclass(frozen=True)
class Verdict:
    """Whether the ensemble helps, by the mean error in log noise of scans that were held out."""

    techniques: int
    error_without: float
    error_with: float
    p_value: float  # Wilcoxon's, one-sided
    correction: Correction | None = None  # only if it helps
