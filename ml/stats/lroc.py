"""The area under the localization ROC curve, for people and model observers alike."""

from dataclasses import dataclass

import numpy as np

from ml.types import Floats, Interval, Mask, UnusableInput

Z_95 = 1.959964


@dataclass(frozen=True)
class Area:
    value: float
    interval: Interval


def area_under_curve(empty: Floats, lesion: Floats, localized: Mask | None = None) -> Area:
    """LAUC of these ratings, or the ordinary AUC without `localized`.

    A pair of a lesion case and an empty case scores 1 if the lesion case is rated higher and
    localized, and 1/2 if it is tied and localized. The interval takes cases as independent.
    """
    per_empty, per_lesion = pair_scores(empty, lesion, localized)
    value = float(per_lesion.mean())

    # DeLong's variance, put into a Wilson interval so that it stays inside 0 to 1.
    variance = sum(p.var(ddof=1) / len(p) for p in (per_lesion, per_empty) if len(p) > 1)
    cases = value * (1 - value) / variance if variance > 1e-15 else min(len(empty), len(lesion))
    return Area(value, wilson_interval(value, float(cases)))


def pair_scores(empty: Floats, lesion: Floats, localized: Mask | None) -> tuple[Floats, Floats]:
    """The mean score of each empty case's pairs, and of each lesion case's."""
    if not len(empty) or not len(lesion):
        raise UnusableInput("An area under the curve needs both lesion cases and empty cases.")
    hit = np.ones(len(lesion), bool) if localized is None else localized
    per_empty = (hit.sum() - _count_below(empty, lesion[hit])) / len(lesion)
    return per_empty, hit * _count_below(lesion, empty) / len(empty)


def wilson_interval(share: float, trials: float) -> Interval:
    k = Z_95**2 / trials
    half = float(np.sqrt(k * share * (1 - share) + k**2 / 4))
    low, high = (share + k / 2 - half) / (1 + k), (share + k / 2 + half) / (1 + k)
    return Interval(max(0.0, min(low, share)), min(1.0, max(high, share)))


def _count_below(ratings: Floats, others: Floats) -> Floats:
    """How many of `others` lie below each rating, ties counting half."""
    ordered = np.sort(others)
    return (ordered.searchsorted(ratings, "left") + ordered.searchsorted(ratings, "right")) / 2
