"""The body in a slice, without the table, and its water-equivalent diameter."""

import math
from functools import cache

import cv2
import numpy as np
from numpy.typing import NDArray

from ml.types import Floats, Mask

BODY_THRESHOLD_HU = -500
FINEST_COARSE_PIXEL_MM = 1.5
TABLE_SHELL_MM = 9.0  # anything thinner is a table, a blanket or a cable


def coarsen(hu: NDArray[np.int16], pixel_mm: float) -> tuple[Floats, float]:
    """Average a (slice, row, column) stack in square blocks to pixels of 1.5 to 3 mm.

    The top left corner stays where it is. Returns float32 HU and the new pixel size.
    """
    halvings = max(0, math.ceil(math.log2(FINEST_COARSE_PIXEL_MM / pixel_mm)))
    rows, columns = (size >> halvings for size in hu.shape[1:])
    coarse = np.empty((len(hu), rows, columns), np.float32)
    for index, full in enumerate(hu):
        image = full[: rows << halvings, : columns << halvings]
        for _ in range(halvings):  # OpenCV halves far faster than it shrinks by other factors
            image = cv2.resize(image, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
        coarse[index] = image
    return coarse, pixel_mm * 2**halvings


def body_contour(image: Floats, pixel_mm: float) -> NDArray[np.int32] | None:
    """The (column, row) outline of the largest solid object in a coarse slice."""
    solid = (image > BODY_THRESHOLD_HU).view(np.uint8)
    # Fill before opening, so that a thin chest wall around the lungs is not opened away.
    contours = _outer_contours(solid)
    if not contours:
        return None
    filled = fill(max(contours, key=cv2.contourArea), image.shape).view(np.uint8)
    opened = cv2.morphologyEx(filled, cv2.MORPH_OPEN, disc_kernel(TABLE_SHELL_MM / 2 / pixel_mm))
    # What opening leaves of a hollow table encloses air, so weigh the parts by their mass.
    parts = _outer_contours(opened)
    if len(parts) > 1:
        return max(parts, key=lambda part: np.count_nonzero(solid[fill(part, image.shape)]))
    return parts[0] if parts else None


def fill(contour: NDArray[np.int32], shape: tuple[int, ...]) -> Mask:
    mask = np.zeros(shape, np.uint8)
    cv2.drawContours(mask, [contour], 0, 1, cv2.FILLED)
    return mask.view(bool)


def water_equivalent_diameter(image: Floats, body: Mask, pixel_mm: float) -> float:
    """WED in cm after AAPM Report 220, over the body and the partial pixels along its edge."""
    with_rim = cv2.dilate(body.view(np.uint8), np.ones((3, 3), np.uint8))
    water_pixels = (cv2.mean(image, with_rim)[0] / 1000 + 1) * cv2.countNonZero(with_rim)
    return 2 * math.sqrt(max(water_pixels, 0) / math.pi) * pixel_mm / 10


@cache
def disc_kernel(radius_px: float) -> NDArray[np.uint8]:
    offsets = np.arange(-round(radius_px), round(radius_px) + 1)
    return (np.hypot(offsets, offsets[:, None]) <= round(radius_px) + 0.3).astype(np.uint8)


def _outer_contours(mask: NDArray[np.uint8]) -> list[NDArray[np.int32]]:
    contours, _ = cv2.findContours(mask, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_NONE)
    return [np.asarray(contour[:, 0], np.int32) for contour in contours]
