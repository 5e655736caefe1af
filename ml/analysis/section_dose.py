"""The CTDIvol of a section. It is never guessed."""

import numpy as np

from ml.formats.volume import Volume
from ml.phantoms.sections import Section, exposure
from ml.types import UnusableInput

CTDIVOL_RANGE_MGY = (0.01, 500.0)


def check_ctdivol(ctdivol_mgy: float) -> float:
    if not CTDIVOL_RANGE_MGY[0] <= ctdivol_mgy <= CTDIVOL_RANGE_MGY[1]:
        raise UnusableInput(
            "CTDIvol must lie between {:g} and {:g} mGy.".format(*CTDIVOL_RANGE_MGY)
        )
    return ctdivol_mgy


def header_ctdivol(volume: Volume, section: Section) -> float | None:
    """From the slices analyzed. One value for the whole scan is scaled by tube current."""
    own = volume.ctdivol_mgy[list(section.slices)]
    if not np.all(own > 0):
        return None
    # Each pass over the phantom is an irradiation of its own, with its own CTDIvol.
    same_pass = np.isin(volume.repeat, volume.repeat[list(section.slices)])
    values = volume.ctdivol_mgy[same_pass]
    if not np.all(values > 0) or np.ptp(values) > 0.005 * values.mean():
        return float(own.mean())
    current = volume.tube_current_ma
    if not np.all(current[same_pass] > 0):
        return float(own.mean())
    return float(own.mean() * (current[list(section.slices)].mean() / current[same_pass].mean()))


def dose_share(volume: Volume, section: Section) -> float:
    """What turns a whole scan's CTDIvol, entered or from a dose report, into this section's."""
    level = exposure(volume)
    return float(level[list(section.slices)].mean() / level.mean())


def section_ctdivol(volume: Volume, section: Section, whole_scan_mgy: float | None) -> float | None:
    if (own := header_ctdivol(volume, section)) is not None:
        return own
    return whole_scan_mgy and check_ctdivol(whole_scan_mgy) * dose_share(volume, section)
