"""A kernel density estimate of a site's past detections, over direction and size."""

import numpy as np

from activesearch.geometry import Array, wrap_angle
from activesearch.planning.grid import Grid

DETECTION_DTYPE = np.dtype([(name, float) for name in ("pan", "tilt", "log_size", "weight")])
"""A past detection. `log_size` is the log of its size in wide-frame pixels."""
_BANDWIDTHS = (1.5, 0.8, 0.4), (18.0, 1.2, 0.6)
"""In (cells of pan, cells of tilt, log size): one for a fixed location, and one for a horizontal lane."""
_IMAGE_PRIOR_WEIGHT = 1.0
"""The weight of the prior from the image, in detections."""
_MIN_PRIOR_FRACTION = 0.05
"""A cell far from every detection keeps at least about this fraction of its prior."""
_MIN_MEAN_DENSITY = 1e-9


def apply_location_prior(prior: Array, detections: Array, grid: Grid, log_sizes: Array) -> Array:
    """Return `prior`, shaped (sizes, cells), raised near past `detections`. Its sum is preserved."""
    offsets = (
        wrap_angle(grid.pans[:, None] - detections["pan"]) / grid.cell_deg,
        (grid.tilts[:, None] - detections["tilt"]) / grid.cell_deg,
        log_sizes[:, None] - detections["log_size"],
    )
    density = np.zeros(prior.shape)
    for bandwidths in _BANDWIDTHS:
        pan_kernel, tilt_kernel, size_kernel = (
            np.exp(-0.5 * (offset / bandwidth) ** 2)
            for offset, bandwidth in zip(offsets, bandwidths, strict=True)
        )
        kernel_sum = ((size_kernel * detections["weight"])[:, None] * tilt_kernel) @ pan_kernel.T
        density += kernel_sum.reshape(prior.shape) / np.prod(bandwidths)
    mean_density = (density * prior).sum() / prior.sum()
    if mean_density < _MIN_MEAN_DENSITY:
        return prior
    total_weight = detections["weight"].sum()
    mixing_weight = total_weight / (total_weight + _IMAGE_PRIOR_WEIGHT)
    factor = mixing_weight * density / mean_density + 1 - mixing_weight + _MIN_PRIOR_FRACTION
    return np.asarray(prior * factor / (1 + _MIN_PRIOR_FRACTION), np.float32)
