"""Per-cell appearance features: ObViS filter energies and colour histograms."""

import numpy as np

from activesearch.geometry import Array, Image
from activesearch.perceive import histograms, obvis
from activesearch.perceive.cells import blur, get_cell_counts, resize_to_cells

_CELL_PX = 4
_ENERGY_EPSILON = np.float32(1e-4)
_HISTOGRAM_SIGMA_CELLS = 0.6


def compute_obvis_energies(image: Image) -> Array:
    """Return the log energies of the 9 derivative filters in luminance and colour, as (rows, columns, 18)."""
    column_count, row_count = get_cell_counts(image)
    responses = obvis.responses(obvis.opponent(resize_to_cells(image, _CELL_PX)))
    energies = np.moveaxis(responses, -1, 0)[1:] ** 2  # filter 0 is the plain Gaussian
    filter_count = len(energies)
    row_sums = energies.reshape(filter_count, row_count, _CELL_PX, -1).sum(axis=2)
    cell_sums = row_sums.reshape(filter_count, row_count, column_count, _CELL_PX, 3).sum(axis=3)
    luminance, red_green, blue_yellow = cell_sums.transpose(3, 1, 2, 0)
    return np.asarray(0.5 * np.log(np.dstack([luminance, red_green + blue_yellow]) + _ENERGY_EPSILON))


def compute_colour_histograms(image: Image) -> Array:
    """Return the square roots of the chromaticity and grey histograms around each cell.

    Chromaticity bins whose blue and red fractions would sum to more than 1 are omitted.
    """
    resized = resize_to_cells(image, _CELL_PX)
    chromaticity = histograms.compute_cell_histograms(
        histograms.compute_chromaticity_bins(resized), histograms.CHROMATICITY_BINS, _CELL_PX
    )
    grey = histograms.compute_cell_histograms(
        histograms.compute_grey_bins(resized), histograms.GREY_BINS, _CELL_PX
    )
    blue_bins, red_bins = np.divmod(np.arange(histograms.CHROMATICITY_BINS), histograms.BINS_PER_AXIS)
    is_valid_bin = blue_bins + red_bins < histograms.BINS_PER_AXIS
    return np.sqrt(blur(np.dstack([chromaticity[..., is_valid_bin], grey]), _HISTOGRAM_SIGMA_CELLS))
