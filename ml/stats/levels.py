"""Linear interpolation between ordered levels."""

import numpy as np

from ml.types import Floats


def level_weights(values: Floats, levels: Floats) -> Floats:
    """(value, level): each value's share in its two neighboring levels, or in the outermost."""
    return np.column_stack([np.interp(values, levels, unit) for unit in np.eye(len(levels))])
