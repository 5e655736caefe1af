"""Plans and replays under the field names that the command and REST share."""

from dataclasses import asdict
from typing import Any

from ml.planning.records import Abort, Forecast, Plan, Refinement, interval, named
from ml.planning.scores import Replay, score


def _rows(forecast: Forecast, prefix: str) -> list[dict[str, Any]]:
    low_mm, high_mm = forecast.band_mm()
    return [
        {"z_mm": round(z_mm, 2)}
        | named(prefix, forecast.wed_mm[row])
        | {
            name.removesuffix("mm") + "interval_mm": [low, high]
            for (name, low), high in zip(
                named(prefix, low_mm[row]).items(),
                named(prefix, high_mm[row]).values(),
                strict=True,
            )
        }
        for row, z_mm in enumerate(forecast.z_mm)
    ]


def abort_fields(abort: Abort | None) -> dict[str, Any]:
    return {
        "aborted": abort is not None,
        "abort_z_mm": abort and abort.z_mm,
        "abort_reason": abort and abort.reason,
    }


def plan_fields(plan: Plan) -> dict[str, Any]:
    return {
        "lung_top_z_mm": plan.lung_top_z_mm,
        "lung_top_interval_mm": interval(plan.lung_top_z_mm, plan.lung_top_sd_mm),
        "scan_start_z_mm": plan.scan_start_z_mm,
        "scan_end_z_mm": plan.scan_end_z_mm,
        "isocenter_height_mm": plan.isocenter_height_mm,
        "isocenter_interval_mm": interval(plan.isocenter_height_mm, plan.isocenter_sd_mm),
        **abort_fields(None),
        "notes": plan.notes,
        "profile": [row | named("refined_", None) for row in _rows(plan.forecast, "initial_")],
    }


def refinement_fields(refinement: Refinement | None) -> dict[str, Any]:
    """None stands for a scan that has not yet filled its first window."""
    return {
        "scanned_z_mm": refinement and refinement.scanned_z_mm,
        "deviation": refinement and refinement.deviation,
        "profile": _rows(refinement.forecast, "refined_") if refinement else [],
    }


def replay_fields(replay: Replay) -> dict[str, Any]:
    rows = zip(
        _rows(replay.initial, "initial_"), replay.refined_mm, replay.measured_mm, strict=True
    )
    return plan_fields(replay.plan) | {
        **abort_fields(replay.abort),
        "window_mm": replay.window_mm,
        "measured_lung_top_z_mm": replay.lung_top_z_mm if replay.top_seen else None,
        "measured_isocenter_height_mm": replay.isocenter_height_mm,
        "score": asdict(score(replay)),
        "profile": [
            row | named("refined_", refined) | named("measured_", measured)
            for row, refined, measured in rows
        ],
    }
