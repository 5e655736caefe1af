"""A scan plan from one depth image."""

import numpy as np
import torch
from torch import Tensor

from ml.planning.fitting import crops, heat_map
from ml.planning.heights import CELL_MM, COLUMNS, HeightMap
from ml.planning.layout import END_MARGIN_MM, ROWS_ABOVE_TOP, START_MARGIN_MM
from ml.planning.planner import Planner
from ml.planning.records import Plan
from ml.planning.refinement import forecast
from ml.types import UnusableInput

_PEAK_ROWS = 6  # to each side
_LEAST_HEAT = 0.2
_LEAST_SEEN = 0.6
_LUNG_LENGTHS_MM = (160.0, 340.0)
_TRAINED_WED_MM = (170, 400)
_NOTABLE_TABLE_OFFSET_MM = 10


@torch.no_grad()
def lung_tops(planner: Planner, heights_mm: Tensor) -> tuple[Tensor, Tensor]:
    """Each height map's row of the lung top, and the share of the heat that lies about it."""
    both = torch.cat([heights_mm, heights_mm.flip(2)])
    heat = heat_map(planner.lung_top, both).exp().sum(dim=2).unflatten(0, (2, -1)).mean(dim=0)
    rows = torch.arange(heat.shape[1])
    near = heat * ((rows - heat.argmax(dim=1, keepdim=True)).abs() <= _PEAK_ROWS)
    return (near * rows).sum(dim=1) / near.sum(dim=1).clamp(min=1e-30), near.sum(dim=1)


@torch.no_grad()
def encode(planner: Planner, crops_mm: Tensor) -> tuple[Tensor, Tensor]:
    """Each crop's latent vector, and its isocenter height and lung length in mm."""
    both = torch.cat([crops_mm, crops_mm.flip(2)])
    latents, placing = (
        network(both).unflatten(0, (2, -1)).mean(dim=0)
        for network in (planner.encoder, planner.isocenter)
    )
    return latents, placing


def plan_scan(planner: Planner, heights: HeightMap, *, known_chest: bool = False) -> Plan:
    """`known_chest` plans even where the networks doubt that they see one, as a replay must."""
    heights_mm = torch.from_numpy(heights.heights_mm)[None]
    top_row, heat = lung_tops(planner, heights_mm)
    anchor = top_row.round().long()
    if not known_chest:
        _check_view(heights, int(anchor), float(heat))
    latents, placing = encode(planner, crops(heights_mm, anchor))
    isocenter_mm, length_mm = placing[0].tolist()
    top_sd_mm, isocenter_sd_mm, length_sd_mm = planner.uncertainty.placing_sd_mm.tolist()
    top_mm = round(heights.z_mm(float(top_row)), 1)
    base_mm = top_mm - float(np.clip(length_mm, *_LUNG_LENGTHS_MM))
    start_mm, end_mm = top_mm + START_MARGIN_MM, base_mm - END_MARGIN_MM
    crop_top_mm = heights.z_mm(int(anchor) - ROWS_ABOVE_TOP)
    z_mm = np.append(np.arange(start_mm, end_mm + 1, -CELL_MM), end_mm)
    profiles = forecast(planner, latents[0].tolist(), crop_top_mm, z_mm)
    return Plan(
        lung_top_z_mm=top_mm,
        lung_top_sd_mm=top_sd_mm,
        lung_base_z_mm=base_mm,
        lung_base_sd_mm=float(np.hypot(top_sd_mm, length_sd_mm)),
        scan_start_z_mm=start_mm,
        scan_end_z_mm=end_mm,
        isocenter_height_mm=isocenter_mm,
        isocenter_sd_mm=isocenter_sd_mm,
        forecast=profiles,
        latent=latents[0].tolist(),
        crop_top_z_mm=crop_top_mm,
        notes=_notes(heights, 10 * profiles.mean_wed_cm, float(heat)),
    )


def _check_view(heights: HeightMap, top_row: int, heat: float) -> None:
    if heat < _LEAST_HEAT:
        raise UnusableInput(
            "No chest was found. The patient must lie on their back, in view from the head to "
            "the waist, with the head toward the edge that the calibration's head_toward names."
        )
    chest = heights.seen[top_row : top_row + 30, COLUMNS // 2 - 12 : COLUMNS // 2 + 12]
    if chest.mean() < _LEAST_SEEN or not chest[-5:].any():
        raise UnusableInput(
            f"The camera has readings for only {chest.mean():.0%} of the chest. Bring it into "
            "view down to the waist, and remove what is black or shiny."
        )


def _notes(heights: HeightMap, size_mm: float, heat: float) -> list[str]:
    notes = []
    if abs(heights.table_offset_mm) > _NOTABLE_TABLE_OFFSET_MM:
        notes.append(
            f"The table looks {abs(heights.table_offset_mm):.0f} mm "
            f"{'higher' if heights.table_offset_mm > 0 else 'lower'} than the calibration says. "
            "Unless its edges are curved, the patient's thickness is wrong by as much."
        )
    if not _TRAINED_WED_MM[0] <= size_mm <= _TRAINED_WED_MM[1]:
        notes.append(
            f"A diameter of {size_mm:.0f} mm is outside the adult sizes that the networks learned "
            f"from ({_TRAINED_WED_MM[0]} to {_TRAINED_WED_MM[1]} mm). Take a scout."
        )
    if heat < 0.7:
        notes.append("The lung top is unclear in this image. Check the scan's start by eye.")
    return notes
