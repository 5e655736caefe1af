"""Which scans would settle the optimum to a chosen precision."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ml.optimum.model import Model, Point
from ml.optimum.recommendation import Optimum, Target
from ml.stats.dose_response import QUANTUM_SLOPE
from ml.stats.lroc import Z_95
from ml.types import Floats, UnusableInput

DEFAULT_PRECISION = 0.05
MOST_REPEATS = 20
FARTHEST_STEP = 4.0  # times the scanned range; a projection is not worth following further
LADDER = (0.7, 1.0, 1.45)  # the top step leaves room for the recommendation's safety margin


@dataclass(frozen=True)
class ScanPlan:
    """Scan each dose `repeats` times, as the earlier series were scanned. Empty if settled."""

    doses_mgy: tuple[float, ...]
    repeats: int
    precision: float | None  # expected half width of the optimum's interval, as a share of it
    reaches_goal: bool


def plan_scans(
    model: Model,
    points: Sequence[Point],
    optimum: Optimum,
    target: Target,
    *,
    precision: float = DEFAULT_PRECISION,
) -> ScanPlan:
    if not 0.005 <= precision <= 0.5:
        raise UnusableInput("The precision must lie between 0.5% and 50%.")
    scanned = np.array([point.ctdivol_mgy for point in points])
    if optimum.ci_mgy and optimum.recommended_mgy:
        now = math.log(optimum.ci_mgy.high / optimum.ci_mgy.low) / 2
        if now <= precision:
            return ScanPlan((), 0, now, True)

    easy = model.margin_at(scanned.min()).value >= target.level
    aim = optimum.ctdivol_mgy or optimum.projected_mgy or (0.0 if easy else math.inf)
    center = float(np.clip(aim, scanned.min() / FARTHEST_STEP, scanned.max() * FARTHEST_STEP))
    doses = np.array([float(f"{center * step:.2g}") for step in LADDER])
    if center != aim:
        return ScanPlan(tuple(doses.tolist()), 1, None, False)

    rise = model.margin_at(center * 1.1).value - model.margin_at(center / 1.1).value
    slope = rise / (2 * math.log(1.1)) if rise > 0 else QUANTUM_SLOPE
    noise = np.array([p.log_d_prime.standard_error**2 for p in points]) * model.inserted.scatter
    rods = [p for p in points if p.rod_ratio and model.rod_ratio]
    ratios = [p.rod_ratio for p in rods if p.rod_ratio]
    for repeats in range(1, MOST_REPEATS + 1):
        added = np.repeat(doses, repeats)
        variance = target.sd**2 + _variance_at(center, scanned, noise, added, dose_power=0)
        if rods:  # unlike the noise level, a rod's contrast is measured worse at low dose
            typical = np.clip(np.mean([r.value for r in ratios]), 0.2, 1)
            errors = np.array([r.standard_error / typical for r in ratios])
            at = np.array([p.ctdivol_mgy for p in rods])
            variance += _variance_at(center, at, errors**2, added, dose_power=-1)
        expected = Z_95 * math.sqrt(variance) / slope
        if expected <= precision:
            break
    return ScanPlan(tuple(doses.tolist()), repeats, expected, expected <= precision)


def _variance_at(
    dose_mgy: float, scanned: Floats, variances: Floats, added: Floats, *, dose_power: int
) -> float:
    """Of a line through the old scans and the added ones."""
    typical = np.median(variances / scanned**dose_power)
    weights = 1 / np.concatenate([variances, typical * added**dose_power])
    design = np.vander(np.log(np.concatenate([scanned, added]) / dose_mgy), 2, increasing=True)
    return float(np.linalg.inv(design.T * weights @ design)[0, 0])
