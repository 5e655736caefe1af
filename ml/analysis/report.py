"""Results under the field names that the command line and REST share."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from ml.analysis.curves import Curve, Evidence


def measurement_fields(evidence: Evidence, target_lauc: float) -> dict[str, Any]:
    m = evidence.measurement
    return {
        "series_uid": evidence.header.series_uid,
        "slices": len(m.section.slices),
        "wed_cm": m.wed_cm,
        "ctdivol_mgy": evidence.ctdivol_mgy,
        "noise_hu": m.noise_hu,
        "nps_mean_frequency_per_mm": m.nps.mean_frequency_per_mm,
        "nps_peak_frequency_per_mm": m.nps.peak_frequency_per_mm,
        "ttf50_per_mm": m.ttf.ttf50_per_mm,
        "ttf_source": m.ttf.source,
        "d_prime": m.d_prime,
        "lauc": m.lauc,
        "lauc_ci": m.lauc_ci,
        "faintest_contrast_hu": m.faintest_contrast_hu(target_lauc),
        "rod_ratio": m.rod_ratio and m.rod_ratio.value,
        "rod_ratio_ci": m.rod_ratio and m.rod_ratio.interval,
        "rods": [
            {
                **{name: getattr(rod, name) for name in _ROD_FIELDS},
                "faintest_contrast_hu": rod.faintest_contrast_hu(target_lauc),
                "inserted_faintest_contrast_hu": rod.inserted_faintest_contrast_hu(target_lauc),
            }
            for rod in m.rods
        ],
    }


def curve_fields(curve: Curve, evidence: Sequence[Evidence]) -> dict[str, Any]:
    first = evidence[0]
    return {
        "scanner": first.header.scanner,
        "series_uids": list(dict.fromkeys(e.header.series_uid for e in evidence)),
        "kvp": first.header.kvp,
        "kernel": first.header.kernel,
        "processing": first.header.processing,
        "thickness_mm": first.header.thickness_mm,
        "reconstruction": first.reconstruction or "nonlinear",
        "ctdi_phantom_cm": first.ctdi_phantom_cm,
        "ctdi_phantom_inferred": first.header.ctdi_phantom_inferred and first.ctdi_phantom_cm == 32,
        "wed_cm": curve.wed_cm,
        "simulated": first.header.simulated,
        "rod_corrected": curve.rod_corrected,
        "optimum": asdict(curve.optimum),
        "next_scans": curve.next_scans and asdict(curve.next_scans),
        "advice": list(curve.advice),
    }


_ROD_FIELDS = (
    *("diameter_mm", "nominal_contrast_hu", "contrast_hu", "rods", "slices", "d_prime"),
    *("d_prime_ci", "auc", "lauc", "lauc_ci", "inserted_d_prime", "inserted_lauc"),
)
