"""An observer's performance on lesions inserted into measured noise."""

import math
from dataclasses import dataclass

import cv2
import numpy as np
from scipy import fft

from ml.observers.linear import Observer
from ml.observers.search import LrocCurve, Search, SearchCurve
from ml.observers.task import FIELD_MM, Task, disc_spectrum
from ml.quality.noise import Noise
from ml.quality.ttf import FREQUENCY_PER_MM, EdgeResponse
from ml.stats.blocks import Estimate, add_independent, jackknife_error, pooled_ratio
from ml.stats.lroc import area_under_curve
from ml.types import Floats, Mask, UnusableInput

COUNTED_SLICES = 40
_FINE_PER_MM = np.arange(0, FREQUENCY_PER_MM[-1], 0.0005)


@dataclass(frozen=True)
class Detection:
    log_d_prime: Estimate  # at a known place, with the observer's efficiency
    search: SearchCurve
    lroc: LrocCurve
    counted_lauc: float | None  # from searching the few real fields; a check, far less precise
    heavy_tails: float  # the factor by which non-Gaussian noise lowered d'; 1 as a rule


def blurred_disc(noise: Noise, diameter_mm: float, ttf: Floats | None) -> Floats:
    """The spectrum of a disc of 1 HU as the scanner shows it."""
    radial = disc_spectrum(diameter_mm, _FINE_PER_MM)
    if ttf is not None:
        radial *= np.interp(_FINE_PER_MM, FREQUENCY_PER_MM, ttf)
    steps = np.minimum(noise.radial_frequency / np.float32(_FINE_PER_MM[1]) + 0.5, len(radial))
    return np.append(radial, 0).astype(np.float32)[steps.astype(np.intp)]


def lesion_ttf(edge: EdgeResponse) -> Floats:
    # At a phantom's surface, a dense wall overshoots just as a sharp kernel does. Give no credit.
    return np.minimum(edge.value, 1) if edge.source == "surface" else edge.value


def detect_inserted(noise: Noise, edge: EdgeResponse, task: Task, observer: Observer) -> Detection:
    signal = blurred_disc(noise, task.diameter_mm, lesion_ttf(edge))
    template, responses = _filter(noise, signal, task, observer)
    valid = _clear_of_edges(noise, template)
    log_sd, heavy_tails = _response_spread(noise, responses, valid, task)

    # A linear observer's answer to noise plus lesion is the sum of its answers to each.
    amplitude_hu = math.sqrt(observer.efficiency) * abs(task.contrast_hu)
    log_d_prime = add_independent(
        Estimate(math.log(amplitude_hu / heavy_tails), *_edge_error(noise, edge, template, task)),
        Estimate(-log_sd.value, log_sd.standard_error, log_sd.degrees_of_freedom),
    )
    search = Search(noise, template, signal, task)
    lesion = fft.fftshift(fft.irfft2(signal * template)) * (amplitude_hu / noise.grid.pixel_mm**2)
    return Detection(
        log_d_prime,
        search.curve(),
        search.lroc(math.exp(log_d_prime.value)),
        _count_lauc(noise, responses, valid, lesion, task),
        heavy_tails,
    )


def _filter(noise: Noise, signal: Floats, task: Task, observer: Observer) -> tuple[Floats, Floats]:
    """The template, and its response at every pixel of every slice."""
    count = len(noise.images)
    folds = [(slice(None), slice(None))]
    if observer.channels and count > 1:  # never rate the slices that the template learned from
        first, second = slice(count // 2), slice(count // 2, None)
        folds = [(first, second), (second, first)]
    responses = np.empty_like(noise.images)
    templates = []
    for training, rated in folds:
        templates.append(observer.template(noise, signal, task.diameter_mm, training=training))
        filtered = fft.irfft2(noise.transforms[rated] * templates[-1], overwrite_x=True)
        responses[rated] = filtered[:, : noise.grid.rows, : noise.grid.columns]
    return np.mean(templates, axis=0), responses


def _clear_of_edges(noise: Noise, template: Floats) -> Mask:
    """Where the template lies on noise alone, and not on the zeros around the mask."""
    kernel = fft.irfft2(template) ** 2
    lags_px = np.abs(fft.fftfreq(noise.size) * noise.size).astype(int)
    # The share of the template's energy that lies beyond a straight edge at each distance.
    beyond = np.cumsum(np.bincount(lags_px, kernel.sum(axis=0))[::-1])[::-1] / kernel.sum() / 2
    depth_px = cv2.distanceTransform(np.pad(noise.mask, 1).view(np.uint8), cv2.DIST_L2, 3)
    valid = depth_px[1:-1, 1:-1] > np.argmax(beyond < 1e-3) + 1
    if valid.sum() < 0.15 * noise.mask.sum():
        raise UnusableInput(
            "The uniform region is too small for this lesion and observer. Scan a larger field."
        )
    return valid


def _response_spread(
    noise: Noise, responses: Floats, valid: Mask, task: Task
) -> tuple[Estimate, float]:
    """The log SD of the responses, and how much heavier than Gaussian their tails are."""
    wedge, stretch = noise.blocks(valid, width_mm=math.hypot(task.diameter_mm, 2))
    moments = []
    for number in range(stretch[-1] + 1):
        part = responses[np.searchsorted(stretch, number) : np.searchsorted(stretch, number + 1)]
        squares = part**2
        sixths = np.einsum("nij,nij,nij->ij", squares, squares, squares)
        sums = (np.full(len(wedge), len(part)), squares.sum(axis=0)[valid], sixths[valid])
        moments.append([np.bincount(wedge, values) for values in sums])
    counts, second, sixth = np.concatenate(moments, axis=1)
    variance = pooled_ratio(second, counts)

    # False alarms come from the tails. If streaks or blotches make those heavy, the SD of the
    # Gaussian with the same sixth moment stands for the noise.
    def tail_ratio(n: Floats, squares: Floats, sixths: Floats) -> Floats:
        return (sixths / n / 15) ** (1 / 6) / np.sqrt(squares / n)

    ratio = float(tail_ratio(counts.sum(), second.sum(), sixth.sum()))
    error = jackknife_error(tail_ratio(*(m.sum() - m for m in (counts, second, sixth))))
    heavy = ratio > 1.08 or ratio - 1 > max(0.02, 3 * error)
    log_sd = Estimate(
        math.log(variance.value) / 2,
        variance.standard_error / variance.value / 2,
        variance.degrees_of_freedom,
    )
    return log_sd, ratio if heavy else 1.0


def _edge_error(
    noise: Noise, edge: EdgeResponse, template: Floats, task: Task
) -> tuple[float, float]:
    """The relative error that the TTF leaves in the lesion's response, and its freedom."""
    step = FREQUENCY_PER_MM[1]
    rings = np.minimum(np.rint(noise.radial_frequency / step), len(FREQUENCY_PER_MM)).astype(int)
    weights = np.bincount(
        rings.ravel(), (template * noise.area_per_mm2).ravel(), len(FREQUENCY_PER_MM) + 1
    )[:-1] * disc_spectrum(task.diameter_mm, FREQUENCY_PER_MM)
    return jackknife_error(edge.left_out @ weights), max(1, len(edge.left_out) - 1)


def _count_lauc(
    noise: Noise, responses: Floats, valid: Mask, lesion: Floats, task: Task
) -> float | None:
    """Search real fields, each without and with a lesion, and score the marks as a reader's."""
    side = round(FIELD_MM / noise.grid.pixel_mm)
    slack = 0.23 * noise.grid.rows - 0.31 * side  # keeps each field's corners inside the disc
    if slack < 0.1 * side:
        return None
    tops, lefts = (
        [round((size - side) / 2 + sign * slack) for sign in (-1, 1)] for size in valid.shape
    )
    windows = [np.s_[y : y + side, x : x + side] for y in tops for x in lefts]
    fields = np.concatenate([responses[:COUNTED_SLICES][:, *w] for w in windows])
    per_window = len(fields) // len(windows)

    rng = np.random.default_rng(0)
    margin = math.ceil(task.diameter_mm / 2 / noise.grid.pixel_mm)
    places = []
    for window in windows:
        free = np.argwhere(valid[window][margin:-margin, margin:-margin]) + margin
        if not len(free):
            return None
        places.append(free[rng.integers(len(free), size=per_window)])
    truth = np.concatenate(places)
    corner = noise.size // 2 - truth
    shifted = np.lib.stride_tricks.sliding_window_view(lesion, (side, side))[*corner.T]
    with_lesion = (fields + shifted).reshape(len(fields), -1)
    marks = np.column_stack(np.divmod(with_lesion.argmax(axis=1), side))
    localized = np.hypot(*(marks - truth).T) * noise.grid.pixel_mm <= task.acceptance_radius_mm
    return area_under_curve(fields.max(axis=(1, 2)), with_lesion.max(axis=1), localized).value
