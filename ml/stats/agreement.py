"""How well raters agree. An index is None where the ratings vary too little to give it a value."""

from dataclasses import dataclass

import numpy as np

from ml.types import Floats, Ints


@dataclass(frozen=True)
class Agreement:
    cohen_kappa: float | None
    s_statistic: float
    krippendorff_alpha: float | None
    icc: float | None


def agreement(first: Ints, second: Ints, *, categories: int) -> Agreement:
    """Of two raters' ordinal scores, each from 0 to `categories` - 1."""
    both = np.array([first, second], float)
    return Agreement(
        cohen_kappa(first, second),
        s_statistic(first, second, categories=categories),
        krippendorff_alpha(both),
        intraclass_correlation(both),
    )


def cohen_kappa(first: Ints, second: Ints) -> float | None:
    """Unweighted."""
    categories = max(first.max(), second.max()) + 1
    a, b = (np.bincount(scores, minlength=categories) / len(scores) for scores in (first, second))
    return _beyond_chance(float(np.mean(first != second)), 1 - float(a @ b))


def s_statistic(first: Ints, second: Ints, *, categories: int) -> float:
    """Bennett, Alpert and Goldstein's: chance takes every category as equally likely."""
    return 1 - float(np.mean(first != second)) / (1 - 1 / categories)


def krippendorff_alpha(scores: Floats) -> float | None:
    """With the ordinal metric. `scores` is (rater, unit), and NaN where a rater gave none."""
    values = np.unique(scores[~np.isnan(scores)])
    counts = (scores[..., None] == values).sum(axis=0)
    counts = counts[counts.sum(axis=1) > 1]
    if not len(counts):
        return None
    coincidences = (counts / (counts.sum(axis=1, keepdims=True) - 1)).T @ counts
    totals = counts.sum(axis=0)
    ranks = np.cumsum(totals) - totals / 2
    distance = (ranks - ranks[:, None]) ** 2
    expected = float(totals @ distance @ totals / (totals.sum() - 1))
    return _beyond_chance(float((coincidences * distance).sum()), expected)


def intraclass_correlation(scores: Floats) -> float | None:
    """ICC(2,1) of Shrout and Fleiss: absolute agreement of single random raters, (rater, unit)."""
    raters, units = scores.shape
    if raters < 2 or units < 2:
        return None
    of_units = raters * scores.mean(axis=0).var(ddof=1)
    of_raters = units * scores.mean(axis=1).var(ddof=1)
    residual = scores - scores.mean(axis=0) - scores.mean(axis=1, keepdims=True) + scores.mean()
    error = (residual**2).sum() / ((raters - 1) * (units - 1))
    total = of_units + (raters - 1) * error + raters * (of_raters - error) / units
    return float((of_units - error) / total) if total > 1e-12 else None


def mape_percent(reference: Floats, other: Floats) -> float | None:
    """The mean absolute percentage error, over the references above zero."""
    known = reference > 0
    return float(100 * np.abs(other[known] / reference[known] - 1).mean()) if known.any() else None


def _beyond_chance(observed_disagreement: float, expected: float) -> float | None:
    return 1 - observed_disagreement / expected if expected > 1e-12 else None
