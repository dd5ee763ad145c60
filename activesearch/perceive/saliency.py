"""Saliency cues for the prior: the local contrast of each cell at one object size.

The order of the cues is the order of the rows of `weights` in a fitted file, so it must not change.
"""

import cv2
import numpy as np

from activesearch.geometry import Array, Image
from activesearch.perceive import obvis
from activesearch.perceive.cells import blur, resize

BRIGHT, DARK, COLOUR, BLOB, CORNER, VERTICAL_EDGE, HORIZONTAL_EDGE, DIAGONAL_EDGE, CLUTTER = range(9)
"""Indices into the last axis of the result of `compute_cues`."""
_WORKING_SIZE_PX = 4
"""The image is downscaled until the object size is at most this many pixels."""
_SURROUND_SIGMA_RATIO = 2.5
_ENERGY_EPSILON = np.float32(1e-5)
_LOG_LOOKUP_TABLE = 255 * np.log(np.arange(256, dtype=np.float32) + 24)


def to_log_opponent(image: Image) -> Array:
    """Return the opponent channels of the log intensities, in which contrast is invariant to shading."""
    return obvis.opponent(cv2.LUT(image, _LOG_LOOKUP_TABLE))


def compute_cues(channels: Array, size_px: float, cell_counts: tuple[int, int]) -> Array:
    """Return log contrasts for objects `size_px` long, shaped (rows, columns, 15).

    Some cues describe the object and some its surroundings, so that a linear model can form their ratios.
    `cell_counts` is (column count, row count).
    """
    scale = min(1, _WORKING_SIZE_PX / size_px)
    height, width = channels.shape[:2]
    downscaled = resize(channels, (max(round(width * scale), 2), max(round(height * scale), 2)))
    sigma = size_px * scale / 5
    centre = blur(downscaled, sigma)
    luminance, red_green, blue_yellow = cv2.split(centre - blur(downscaled, _SURROUND_SIGMA_RATIO * sigma))
    luminance_energy = luminance * luminance
    colour_energy = red_green * red_green + blue_yellow * blue_yellow
    grey = cv2.extractChannel(centre, 0)

    def differentiate(x_order: int, y_order: int) -> Array:
        """Return a scale-normalised first or second derivative of `grey`."""
        normalisation = sigma / 8 if x_order + y_order == 1 else sigma**2 / 4
        return cv2.Sobel(grey, -1, x_order, y_order, scale=normalisation)

    # `blob` is the determinant of the Hessian, and `corner` the smaller eigenvalue of the structure tensor.
    blob = 4 * np.maximum(differentiate(2, 0) * differentiate(0, 2) - differentiate(1, 1) ** 2, 0)
    dx, dy = differentiate(1, 0), differentiate(0, 1)
    xx, yy, xy = (blur(product, 2 * sigma) for product in (dx * dx, dy * dy, dx * dy))
    corner = np.maximum((xx + yy) / 2 - np.sqrt(((xx - yy) / 2) ** 2 + xy**2), 0)
    blob_isolation = 1e-3 * (blob / (cv2.blur(blob, (25, 25)) + 8e-6)) ** 2
    min_nearby_energy = cv2.erode(cv2.blur(luminance_energy, (5, 5)), np.ones((11, 11), np.uint8))
    energy_maps = (
        np.maximum(luminance, 0) ** 2,
        np.minimum(luminance, 0) ** 2,
        colour_energy,
        blob,
        corner,
        xx,
        yy,
        abs(xy),
        cv2.blur(luminance_energy, (21, 21)),
        cv2.blur(luminance_energy, (41, 3)),
        cv2.blur(colour_energy, (21, 21)),
        blob_isolation,
        min_nearby_energy,
        cv2.blur(blob, (13, 13)),
        cv2.blur(corner, (21, 21)),
    )
    cell_energies = np.dstack([resize(energy_map, cell_counts) for energy_map in energy_maps])
    return np.asarray(0.5 * np.log(cell_energies + _ENERGY_EPSILON))
