"""What the matched filter truly scores on the simulated scanner.

Nothing here uses the product's measurements or its search model: d' is integrated from the
simulator's formulas, and LAUC is counted by searching a great many synthetic fields.
"""

from functools import cache

import numpy as np
from scipy import fft
from scipy.interpolate import CubicSpline
from scipy.optimize import brentq
from scipy.special import j1, ndtr, ndtri

from ml.observers.task import Task
from ml.simulation.scans import Scanner

STEP_MM = 50 / 64
D_PRIMES = (1.5, 2.5, 3.25, 4.0, 4.5, 5.0, 5.5, 6.25, 7.0)


def _spectra(f: np.ndarray, scanner: Scanner, diameter_mm: float) -> tuple[np.ndarray, np.ndarray]:
    """Of a 1 HU lesion, and of noise with a variance of 1."""
    radius = diameter_mm / 2
    disc = radius * j1(2 * np.pi * radius * (f + 1e-9)) / (f + 1e-9)
    width = scanner.nps_width_per_mm
    power = f * np.exp(-(f**2) / (2 * width**2)) / (2 * np.pi * np.sqrt(np.pi / 2) * width**3)
    return disc * 0.5 ** ((f / scanner.ttf50_per_mm) ** 2), power


def true_d_prime(scanner: Scanner, task: Task, dose_mgy: float, efficiency: float) -> float:
    """Of a real lesion, which a nonlinear scanner blurs more than its template expects."""
    f = np.arange(0.0005, 2, 0.001)
    signal, power = _spectra(f, scanner, task.diameter_mm)
    fading = np.exp(-2 * (np.pi * scanner.faint_blur_mm(dose_mgy) * f) ** 2)
    ring = 2 * np.pi * f * 0.001
    ideal = (signal**2 * fading) @ ring / np.sqrt((signal**2 * power) @ ring)
    return float(np.sqrt(efficiency) * task.contrast_hu * ideal / scanner.noise_hu(dose_mgy))


@cache
def counted_laucs(scanner: Scanner, diameter_mm: float, fields: int) -> np.ndarray:
    """At each of D_PRIMES."""
    size, side = 512, 64
    axis = fft.fftfreq(size, STEP_MM)
    signal, power = _spectra(np.hypot(axis, axis[:, None]), scanner, diameter_mm)
    shaping = np.sqrt(signal**2 * power / np.mean(signal**2 * power))[:, : size // 2 + 1]
    profile = fft.fftshift(fft.ifft2(signal**2).real / np.mean(signal**2)).astype("f4")
    windows = np.lib.stride_tricks.sliding_window_view(profile, (side, side))
    rng = np.random.default_rng(0)
    empty, rated, found = [], [], []
    for _ in range(fields // (size // side) ** 2):
        white = rng.standard_normal((size, size), np.float32)
        noise = fft.irfft2(fft.rfft2(white) * shaping.astype("f4"))
        tiles = noise.reshape(size // side, side, -1, side).swapaxes(1, 2).reshape(-1, side**2)
        places = rng.integers(4, side - 4, (2, len(tiles)))
        lesions = windows[size // 2 - places[0], size // 2 - places[1]].reshape(tiles.shape)
        cases = [tiles + np.float32(d_prime) * lesions for d_prime in D_PRIMES]
        marks = np.array([np.divmod(case.argmax(axis=1), side) for case in cases])
        empty.append(tiles.max(axis=1))
        rated.append([case.max(axis=1) for case in cases])
        found.append(np.linalg.norm(marks - places, axis=1) * STEP_MM <= diameter_mm / 2 + 0.5)
    ordered = np.sort(np.concatenate(empty))
    wins = np.searchsorted(ordered, np.hstack(rated)) / len(ordered)
    return (wins * np.hstack(found)).mean(axis=1)


def true_lauc(scanner: Scanner, task: Task, d_prime: float, fields: int) -> float:
    probits = ndtri(np.minimum(counted_laucs(scanner, task.diameter_mm, fields), 1 - 1e-5))
    return float(ndtr(CubicSpline(D_PRIMES, probits)(np.clip(d_prime, 1, D_PRIMES[-1]))))


def true_optimum_mgy(scanner: Scanner, task: Task, efficiency: float, fields: int) -> float:
    def shortfall(dose_mgy: float) -> float:
        d_prime = true_d_prime(scanner, task, dose_mgy, efficiency)
        return true_lauc(scanner, task, d_prime, fields) - 0.95

    return float(brentq(shortfall, 0.5, 200))
