"""The grid of square cells in which a frame is measured, and basic operations on per-cell maps."""

import cv2
import numpy as np

from activesearch.geometry import Array, Image

CELLS_PER_LONG_SIDE = 80
"""The number of cells along the longer side of a wide frame."""
CELL_PX = 8
"""The side of a cell at the standard resolution, to which all pixel sizes in this package refer."""
_MIN_CELLS_PER_SIDE = 2
_STD_EPSILON = 0.002
"""Added to a standard deviation, so that noise in a constant map is not amplified."""


def get_cell_counts(image: Image) -> tuple[int, int]:
    """Return the (column count, row count) of the cells of `image`."""
    height, width = image.shape[:2]
    column_count, row_count = (
        max(round(CELLS_PER_LONG_SIDE * side / max(height, width)), _MIN_CELLS_PER_SIDE)
        for side in (width, height)
    )
    return column_count, row_count


def resize(values: Array, size: tuple[int, int]) -> Array:
    """Resize a map of up to four channels to `size`, (width, height). Downscaling averages by area."""
    is_downscale = values.shape[1] >= size[0]
    return cv2.resize(values, size, interpolation=cv2.INTER_AREA if is_downscale else cv2.INTER_LINEAR)


def resize_to_cells(image: Image, cell_px: int) -> Image:
    """Resize `image` so that each cell is `cell_px` pixels square."""
    column_count, row_count = get_cell_counts(image)
    return resize(image, (column_count * cell_px, row_count * cell_px))


def blur(values: Array, sigma_x: float, sigma_y: float | None = None) -> Array:
    """Apply a Gaussian blur to `values`. `sigma_y` defaults to `sigma_x`."""
    return cv2.GaussianBlur(values, (0, 0), sigma_x, sigmaY=sigma_y or sigma_x)


def standardise(maps: Array) -> Array:
    """Return the z-score of each channel over the frame, which cancels lighting, weather and optics."""
    return np.asarray((maps - maps.mean(axis=(0, 1))) / (maps.std(axis=(0, 1)) + _STD_EPSILON), np.float32)
