"""A prediction as labeled rows, the same on a page and in a terminal."""

from typing import NamedTuple

from ml.types import Interval
from ml.whatif.prediction import Prediction
from ml.whatif.settings import RANGES


class Quantity(NamedTuple):
    label: str
    unit: str
    digits: int
    value: float | None
    interval: Interval | None


def quantities(p: Prediction) -> list[Quantity]:
    faintest = (p.faintest_contrast_hu, p.faintest_contrast_interval_hu)
    return [
        Quantity("LAUC", "", 3, p.lauc, p.lauc_interval),
        Quantity("Faintest lesion found", "HU", 1, *faintest),
        Quantity("Noise", "HU", 1, p.noise_hu, p.noise_interval_hu),
        Quantity("Lesion contrast", "HU", 1, p.contrast_hu, p.contrast_interval_hu),
        Quantity("CNR", "", 2, p.cnr, p.cnr_interval),
        Quantity("SNR", "", 2, p.snr, p.snr_interval),
        Quantity("CTDIvol", "mGy", 2, p.ctdivol_mgy, p.ctdivol_interval_mgy),
        Quantity("SSDE", "mGy", 2, p.ssde_mgy, p.ssde_interval_mgy),
        *(Quantity(o.organ.capitalize(), "mGy", 2, o.dose_mgy, o.interval_mgy) for o in p.organs),
    ]


def settings_text(p: Prediction, *, only: tuple[str, ...] = tuple(RANGES)) -> str:
    def words(name: str, value: float) -> str:
        number = f"{value:.0f}" if value >= 100 else f"{value:.3g}"
        if name == "pitch":
            return f"pitch {number}"
        return f"{number} {RANGES[name].unit}" + f" {p.material}" * name.endswith("_mg_ml")

    given = (
        words(name, value)
        for name, value in p.settings.items()
        if value is not None and name in only
    )
    return f"{', '.join(given)} ({p.reconstruction})"
