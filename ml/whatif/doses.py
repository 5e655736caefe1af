"""SSDE and organ doses of a patient who has one size and one CTDIvol along the whole scan."""

import math
from dataclasses import dataclass

from ml.dose.models import DEFAULT_MODEL, Subject
from ml.dose.regional import NO_CTDIVOL, NO_PHANTOM
from ml.dose.ssde import size_specific_dose
from ml.formats.header import HEAD_WORDS
from ml.formats.organs import ORGANS, Organ
from ml.formats.volume import CtdiPhantomCm
from ml.types import Interval, UnusableInput
from ml.whatif.family import Family
from ml.whatif.scans import Z_95

SSDE_SD = 0.05  # a judgment of the conversion factor's own error


@dataclass(frozen=True)
class OrganEstimate:
    organ: Organ
    dose_mgy: float | None = None
    interval_mgy: Interval | None = None
    reason: str | None = None  # why there is no dose


def around(value: float, log_variance: float) -> Interval:
    factor = math.exp(Z_95 * math.sqrt(log_variance))
    return Interval(*sorted((value / factor, value * factor)))


def ssde(family: Family, ctdivol_mgy: float | None, wed_cm: float) -> float | None:
    try:
        dose_mgy, phantom_cm = _exposure(family, ctdivol_mgy)
        return size_specific_dose(
            dose_mgy, wed_cm=wed_cm, phantom_cm=phantom_cm, head=_head(family)
        )
    except UnusableInput:
        return None


def organ_estimate(
    organ: Organ, family: Family, ctdivol_mgy: float | None, wed_cm: float, variance: float = 0.0
) -> OrganEstimate:
    """For an organ that lies wholly inside the scan. `variance` is that of log CTDIvol."""
    try:
        dose_mgy, phantom_cm = _exposure(family, ctdivol_mgy)
        if phantom_cm != 32:
            raise UnusableInput("The organ model needs CTDIvol for the 32 cm phantom.")
        dose = DEFAULT_MODEL.predict(
            organ, ctdivol_mgy=dose_mgy, wed_cm=wed_cm, subject=Subject(), input_variance=variance
        )
    except UnusableInput as error:
        return OrganEstimate(organ, reason=str(error))
    return OrganEstimate(organ, *dose)


def organ_estimates(
    family: Family, ctdivol_mgy: float | None, wed_cm: float, variance: float
) -> tuple[OrganEstimate, ...]:
    return tuple(organ_estimate(organ, family, ctdivol_mgy, wed_cm, variance) for organ in ORGANS)


def _exposure(family: Family, ctdivol_mgy: float | None) -> tuple[float, CtdiPhantomCm]:
    if ctdivol_mgy is None:
        raise UnusableInput(NO_CTDIVOL)
    if family.first.ctdi_phantom_cm is None:
        raise UnusableInput(NO_PHANTOM)
    if "wed_cm" in family.unknown:
        raise UnusableInput("The phantom's size is not in the images.")
    return ctdivol_mgy, family.first.ctdi_phantom_cm


def _head(family: Family) -> bool:
    header = family.first.header
    named = HEAD_WORDS.search(f"{header.body_part} {header.protocol_name}")
    return family.first.ctdi_phantom_cm == 16 and bool(named)
