"""What-if predictions against settings held out from simulated projections."""

from collections.abc import Sequence

import numpy as np

from ml.analysis.curves import Evidence
from ml.analysis.measurement import Examination
from ml.analysis.survey import survey
from ml.observers.task import Task
from ml.simulation.projections import Part, Projector, project
from ml.whatif.model import WhatIf, fit_evidence
from ml.whatif.prediction import predict
from ml.whatif.settings import Technique

TASK = Task(5, 50)
DESIGNS = {
    "one scan": [Technique(120, 200, 1, 2.5, 28)],
    "three doses": [Technique(120, mas, 1, 2.5, 28) for mas in (320, 160, 60)],
    "eight scans": [
        *(Technique(120, mas, 1, 2.5, 28) for mas in (320, 160, 60)),
        Technique(80, 400, 1, 2.5, 28),
        Technique(80, 100, 1, 1.25, 22),
        Technique(140, 200, 1, 5, 34),
        Technique(100, 150, 1.4, 5, 34),
        Technique(120, 50, 0.7, 2.5, 22),
    ],
}


def measure(technique: Technique, *, seed: int, slices: int, task: Task = TASK) -> Evidence:
    """Scan a water ellipse of this size, and analyze it as `ctqa analyze` would."""
    kvp, mas, pitch, thickness_mm, wed_cm = technique
    body = Part(wed_cm * 10 * 1.08, wed_cm * 10 / 1.08)
    volume = project(
        (body,),
        Projector(),
        kvp=kvp,
        mas=mas,
        pitch=pitch,
        thickness_mm=thickness_mm,
        slices=slices,
        seed=seed,
    )
    return Evidence(
        header=volume.header,
        measurement=Examination(volume, survey(volume).sections[0]).measure(task),
        ctdivol_mgy=float(volume.ctdivol_mgy[0]),
        ctdi_phantom_cm=32,
        reconstruction="linear",
    )


def held_out(count: int, seed: int) -> list[Technique]:
    """Every setting at once, at random, with mAs as a clinic would choose it for the size."""
    rng, techniques = np.random.default_rng(seed), []
    while len(techniques) < count:
        kvp, thickness_mm = rng.choice((80, 90, 100, 120, 140)), rng.choice((1.25, 2.5, 3.75, 5))
        pitch, wed_cm = rng.uniform(0.7, 1.4), rng.uniform(21, 35)
        usual = 160 * (120 / kvp) ** 3 * np.exp(0.17 * (wed_cm - 28)) * pitch * 2.5 / thickness_mm
        if 25 <= (mas := usual * 2 ** rng.uniform(-1, 1)) <= 700:
            techniques.append(
                Technique(*map(float, (kvp, round(mas), pitch, thickness_mm, wed_cm)))
            )
    return techniques


def compare(model: WhatIf, truths: Sequence[Evidence]) -> dict[str, np.ndarray]:
    rows = []
    for truth in truths:
        h, m = truth.header, truth.measurement
        values = (h.kvp, m.rotation_mas, h.pitch, h.thickness_mm, m.wed_cm)
        p = predict(model, model.scenario(dict(zip(Technique._fields, values, strict=True))))
        rows.append(
            {
                "noise": abs(p.noise_hu / m.noise_hu - 1),
                "lauc": abs(p.lauc - m.lauc),
                "ctdivol": abs(p.ctdivol_mgy / truth.ctdivol_mgy - 1),
                "noise covered": p.noise_interval_hu.low <= m.noise_hu <= p.noise_interval_hu.high,
                "lauc covered": p.lauc_interval.low <= m.lauc <= p.lauc_interval.high,
                "noise half width": p.noise_interval_hu.high / p.noise_hu - 1,
                "extrapolated": p.support == "extrapolated",
            }
        )
    return {name: np.array([row[name] for row in rows]) for name in rows[0]}


def main() -> None:
    truths = [measure(t, seed=1000 + n, slices=32) for n, t in enumerate(held_out(40, seed=1))]
    laucs = np.quantile([truth.measurement.lauc for truth in truths], (0, 0.25, 0.5, 0.75, 1))
    print(f"{len(truths)} held-out settings; quartiles of their LAUC: {laucs.round(2)}")
    for name, design in DESIGNS.items():
        scans = [measure(t, seed=n, slices=24) for n, t in enumerate(design)]
        print(f"\nFitted to {name}: mean, worst")
        for quantity, values in compare(fit_evidence(scans), truths).items():
            worst = "" if values.dtype == bool else f"{values.max():.3f}"
            print(f"  {quantity:18}{values.mean():.3f}  {worst}")


if __name__ == "__main__":
    main()
