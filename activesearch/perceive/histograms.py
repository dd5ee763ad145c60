"""The two histograms of the VSLE paper: chromaticity, and grey levels from a Gaussian pyramid."""

import cv2
import numpy as np
from numpy.typing import ArrayLike

from activesearch.geometry import Array, Image

BINS_PER_AXIS = 8
CHROMATICITY_BINS = BINS_PER_AXIS**2
GREY_BINS = 10
_MIN_PYRAMID_SIDE_PX = 24


def compute_chromaticity_bins(image: Image) -> Array:
    """Return each BGR pixel's bin, 8 × bin(b/(r+g+b)) + bin(r/(r+g+b)). Black is binned as grey."""
    blue, green, red = np.moveaxis(image.astype(np.uint16), -1, 0)
    total = blue + green + red
    is_black = total == 0
    total += is_black * np.uint16(3)
    blue_bin, red_bin = (
        np.minimum(BINS_PER_AXIS * (channel + is_black) // total, BINS_PER_AXIS - 1)
        for channel in (blue, red)
    )
    return np.asarray(BINS_PER_AXIS * blue_bin + red_bin, np.uint8)


def to_grey(image: Image) -> Array:
    """Convert a BGR image to grey. A grey image is returned unchanged."""
    return image if image.ndim == 2 else cv2.cvtColor(image, cv2.COLOR_BGR2GRAY)


def compute_grey_bins(image: Image) -> Array:
    """Return each pixel's bin among 10 equal ranges of grey, for a BGR or grey image."""
    return np.asarray(to_grey(image).astype(np.uint16) * GREY_BINS >> 8, np.uint8)


def chromaticity_histogram(image: Image, mask: Array | None = None) -> Array:
    """Return the normalised 64-bin chromaticity histogram of `image`, or of the pixels in `mask`."""
    pixels = image if mask is None else image[mask != 0]
    return _compute_histogram(compute_chromaticity_bins(pixels), CHROMATICITY_BINS)


def grey_histograms(image: Image, boxes: ArrayLike, sides: ArrayLike | None = None) -> Array:
    """Return the normalised 10-bin grey histogram of each of n `boxes`, as (n, 10).

    A box is read from the pyramid level at which its side is 24 to 47 pixels, or from `image` itself if the
    side is shorter. `sides` gives those lengths; by default each is the shorter side of its box.
    """
    box_array = np.asarray(boxes, float).reshape(-1, 4)
    origins, extents = box_array[:, :2], box_array[:, 2:]
    side_lengths = extents.min(axis=1) if sides is None else np.asarray(sides, float)
    levels = np.log2(np.maximum(side_lengths / _MIN_PYRAMID_SIDE_PX, 1)).astype(int)
    pyramid = [to_grey(image)]
    for _ in range(levels.max(initial=0)):
        pyramid.append(cv2.pyrDown(pyramid[-1]))
    bins_by_level = [compute_grey_bins(level_image) for level_image in pyramid]
    corners = np.maximum(np.hstack([origins, origins + extents]), 0) / 2 ** levels[:, None]
    bounds = np.hstack([np.floor(corners[:, :2]), np.ceil(corners[:, 2:])]).astype(int)
    histograms = [
        _compute_histogram(bins_by_level[level][top:bottom, left:right], GREY_BINS)
        for level, (left, top, right, bottom) in zip(levels, bounds, strict=True)
    ]
    return np.reshape(histograms, (-1, GREY_BINS))


def compute_cell_histograms(bins: Array, bin_count: int, cell_px: int) -> Array:
    """Return the normalised histogram of `bins` in each square cell, as (rows, columns, `bin_count`)."""
    row_count, column_count = (length // cell_px for length in bins.shape)
    cell_count = row_count * column_count
    cell_indices = np.arange(cell_count).reshape(row_count, column_count)
    pixel_cells = cell_indices.repeat(cell_px, 0).repeat(cell_px, 1)
    counts = np.bincount((pixel_cells * bin_count + bins).ravel(), minlength=cell_count * bin_count)
    return counts.reshape(row_count, column_count, bin_count).astype(np.float32) / cell_px**2


def _compute_histogram(bins: Array, bin_count: int) -> Array:
    if not bins.size:
        raise ValueError("a box or mask selects no pixel of the image; a histogram needs at least one")
    return np.bincount(bins.ravel(), minlength=bin_count) / bins.size
