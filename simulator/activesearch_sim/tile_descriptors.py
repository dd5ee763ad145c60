"""Computes the papers' descriptors for all tiles of an image at once.

The ObViS filters are linear, so they are run once on each unit-impulse tile. The responses of any tile are
then a matrix product, which is many times faster than filtering a thousand small images.
"""

from collections.abc import Callable
from functools import cache, partial

import numpy as np

from activesearch.geometry import Array, Image
from activesearch.perceive import histograms, obvis

TILE_SIZE_PX = 16
_PIXEL_COUNT = TILE_SIZE_PX**2
_IMPULSE_TILES = np.eye(_PIXEL_COUNT, dtype=np.float32).reshape(-1, TILE_SIZE_PX, TILE_SIZE_PX)


def _split_opponent_tiles(image: Image) -> Array:
    """Return the tiles of `image`, shaped (tiles, opponent channels, pixels)."""
    tiles = obvis.opponent(image).reshape(len(image) // TILE_SIZE_PX, TILE_SIZE_PX, -1, TILE_SIZE_PX, 3)
    return tiles.transpose(0, 2, 4, 1, 3).reshape(-1, 3, _PIXEL_COUNT)


@cache
def _build_energy_matrices(scale: float) -> Array:
    """Return, per filter, the matrix that maps a tile to a vector whose norm is the tile's RMS response."""
    responses = np.array([obvis.responses(obvis.resample(impulse, scale)) for impulse in _IMPULSE_TILES])
    matrices = responses.reshape(_PIXEL_COUNT, -1, len(obvis.FILTERS)).T
    return np.asarray(np.linalg.qr(matrices, "r").swapaxes(1, 2) / matrices.shape[1] ** 0.5)


def _compute_obvis(image: Image) -> Array:
    rows = _split_opponent_tiles(image).reshape(-1, _PIXEL_COUNT)
    energies = [
        [np.vecdot(projected := rows @ matrix, projected) for matrix in _build_energy_matrices(scale)]
        for scale in obvis.SCALES
    ]
    rms_responses = np.sqrt(energies).reshape(len(obvis.SCALES), len(obvis.FILTERS), -1, 3)
    return np.asarray(rms_responses.transpose(2, 0, 3, 1).reshape(len(rows) // 3, -1))


@cache
def _build_derivative_matrix() -> Array:
    return np.array([obvis.gaussian_derivatives(255 * impulse) for impulse in _IMPULSE_TILES])


def _compute_derivatives(image: Image) -> Array:
    return np.asarray(_split_opponent_tiles(image)[:, 0] @ _build_derivative_matrix())


def _compute_histograms(compute_bins: Callable[[Image], Array], bin_count: int, image: Image) -> Array:
    tile_histograms = histograms.compute_cell_histograms(compute_bins(image), bin_count, TILE_SIZE_PX)
    return tile_histograms.reshape(-1, bin_count)


DESCRIPTORS: dict[str, Callable[[Image], Array]] = {
    "obvis": _compute_obvis,
    "derivatives": _compute_derivatives,
    "chromaticity": partial(
        _compute_histograms, histograms.compute_chromaticity_bins, histograms.CHROMATICITY_BINS
    ),
    "grey": partial(_compute_histograms, histograms.compute_grey_bins, histograms.GREY_BINS),
}
"""Each takes an image whose sides are multiples of `TILE_SIZE_PX`, and returns a row per tile, row-major."""
