"""Carry weights over to real chests, and learn from them how large the errors are."""

from collections.abc import Sequence
from copy import deepcopy
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from torch import Tensor

from ml.planning import fitting
from ml.planning.chests import Chest
from ml.planning.examples import Examples, drawn_examples, example
from ml.planning.fitting import Batch, crops
from ml.planning.heights import CELL_MM, HeightMap
from ml.planning.layout import ROWS_ABOVE_TOP
from ml.planning.planner import Planner, load_planner
from ml.planning.plans import encode, lung_tops
from ml.planning.replay import drawn_heights
from ml.planning.training import Effort, Simulated
from ml.planning.uncertainty import Uncertainty, at_rows, linearized

# Steps and learning rate, for each network.
ADAPTATION = {
    "decoder": (500, 5e-4),
    "encoder": (300, 7e-4),
    "isocenter": (120, 7e-4),
    "lung_top": (200, 1e-3),
    "uncertainty": (120, 0.06),
}
SIMULATED_EXAMPLES = 800  # mixed in, so that sizes which the real chests lack are not forgotten
_REAL_EXAMPLES = 900
_MOST_CALIBRATING = 40
_PRIOR_PATIENTS = 3  # the weight of the SDs that the weights came with


@dataclass(frozen=True, eq=False)
class Lesson:
    """What one real patient adds to training."""

    chest: Chest
    heights: HeightMap  # as a camera saw the patient, or as drawn from the CT
    examples: Examples

    @classmethod
    def of(cls, chest: Chest, pair: HeightMap | None, *, among: int, effort: Effort) -> "Lesson":
        """`pair` is a real depth image in the chest's z. `among` counts all lessons."""
        rng = np.random.default_rng([effort.seed, round(chest.wed_mm.sum())])
        each = max(4, effort.count(_REAL_EXAMPLES) // among)
        examples = drawn_examples([chest], rng, each=each, strength=1)
        if pair is None:
            return cls(chest, drawn_heights(chest, int(rng.integers(2**32))), examples)
        return cls(chest, pair, Examples.joined([examples, *[example(pair, chest)] * each]))


def adapt(
    base: Planner, lessons: Sequence[Lesson], simulated: Simulated, effort: Effort
) -> Planner:
    """New weights. `base` must not have seen these chests, because it stands in for the errors."""
    torch.set_num_threads(1)
    planner = deepcopy(base).requires_grad_(True)
    examples = Examples.joined([*(lesson.examples for lesson in lessons), simulated.examples])
    paces = {name: partial(effort.pace, *usual) for name, usual in ADAPTATION.items()}

    pace = paces["decoder"]()
    crops_mm, log_wed = Batch.of(examples, torch.arange(len(examples))).cropped()
    latents = fitting.fit_decoder(planner.decoder, log_wed, _encoded(base, crops_mm), pace)
    # The old encoder's misses are those on chests that it has not seen.
    misses = latents - _encoded(base, crops_mm)
    covariance = misses.T @ misses / len(misses) + 1e-5 * torch.eye(misses.shape[1])
    planner.uncertainty.latent_root = torch.linalg.cholesky(covariance)
    fitting.fit_encoder(planner.encoder, planner.decoder, examples, paces["encoder"]())
    fitting.fit_isocenter(planner.isocenter, examples, paces["isocenter"]())
    pace = paces["lung_top"]()
    fitting.fit_lung_top(planner.lung_top, examples, simulated.decoys_mm, pace, sigma_rows=(1, 1))
    _calibrate(planner.uncertainty, base, lessons[:_MOST_CALIBRATING], paces["uncertainty"]())
    return load_planner(planner.to_bytes())


def _encoded(planner: Planner, crops_mm: Tensor) -> Tensor:
    with torch.no_grad():
        return torch.cat([planner.encoder(part) for part in crops_mm.split(64)])


def _calibrate(
    uncertainty: Uncertainty, base: Planner, lessons: Sequence[Lesson], pace: fitting.Pace
) -> None:
    """By the likelihood of the errors that `base` makes on these chests."""
    heights_mm = torch.from_numpy(np.array([lesson.heights.heights_mm for lesson in lessons]))
    top_rows = lung_tops(base, heights_mm)[0]
    latents, placing_mm = encode(base, crops(heights_mm, top_rows.round().long()))
    cases, placing_misses = [], []
    for lesson, top_row, latent, placing in zip(
        lessons, top_rows, latents, placing_mm, strict=True
    ):
        chest = lesson.chest
        rows = lesson.heights.top_z_mm - chest.z_mm[chest.in_lungs]
        rows = torch.tensor(rows / CELL_MM).float() - top_row.round() + ROWS_ABOVE_TOP
        values, slopes = linearized(base.decoder, latent)
        observed = torch.tensor(chest.wed_mm[chest.in_lungs]).float().log().flatten()
        cases.append((rows, observed - at_rows(values, rows), at_rows(slopes, rows)))
        top_miss = lesson.heights.z_mm(float(top_row)) - chest.lung_top_z_mm
        length_miss = float(placing[1]) - chest.lung_length_mm
        placing_misses.append(
            (
                top_miss if chest.top_seen else np.nan,
                float(placing[0]) - chest.isocenter_height_mm,
                length_miss if chest.base_seen else np.nan,
            )
        )
    squares = torch.tensor(placing_misses).float().square()
    prior = _PRIOR_PATIENTS * uncertainty.placing_sd_mm.square()
    counts = _PRIOR_PATIENTS + (~squares.isnan()).sum(dim=0)
    uncertainty.placing_sd_mm = ((prior + squares.nansum(dim=0)) / counts).sqrt()

    def loss(_: float) -> Tensor:
        total = torch.zeros(())
        for index in torch.randperm(len(cases))[:3].tolist():
            rows, misses, slopes = cases[index]
            spread = slopes @ uncertainty.root()
            rest = uncertainty.rest(rows, rows) + uncertainty.noise(len(rows)).diag()
            root = torch.linalg.cholesky((spread @ spread.T + rest).double())
            white = torch.linalg.solve_triangular(root, misses[:, None].double(), upper=False)
            total = total + (white.square().sum() / 2 + root.diagonal().log().sum()) / len(misses)
        return total

    fitting.descend(uncertainty.parameters(), pace, loss, decay=0)
