"""Input validation and nearest-neighbour distances, for the searches and the bounds."""

from typing import Literal

import numpy as np
from numpy.typing import ArrayLike
from scipy.spatial.distance import cdist

from activesearch.geometry import Array

type Metric = Literal["euclidean", "chebyshev", "cityblock"]
type MetricOrPrecomputed = Metric | Literal["precomputed"]
"""With `precomputed`, each row holds a candidate's distances to all candidates instead of its features."""

_BLOCK_ROW_COUNT = 256


def as_points(features: ArrayLike) -> Array:
    """Return `features` as an n × d float array, or raise `ValueError`."""
    points = np.asarray(features, float)
    if points.ndim != 2:
        raise ValueError(
            f"features must be a 2-D array with one row per candidate, not of shape {points.shape}"
        )
    if not np.isfinite(points).all():
        raise ValueError("features must be finite, but they contain NaN or infinity")
    return points


def as_labels(labels: ArrayLike, count: int) -> Array:
    """Return `labels` as `count` booleans, True for a target, or raise `ValueError`."""
    values = np.asarray(labels)
    if values.shape != (count,):
        raise ValueError(f"labels must have shape ({count},), one per candidate, not {values.shape}")
    is_valid = (values == 0) | (values == 1)
    if not is_valid.all():
        raise ValueError(f"labels must be 0 or 1, not {values[~is_valid][0]}")
    return values.astype(bool)


def compute_nearest_distances(
    points: Array, others: Array | None = None, metric: MetricOrPrecomputed = "euclidean"
) -> Array:
    """Return each point's distance to the nearest of `others`, or by default to the nearest other point.

    The distance is infinite if there is none. Rows are processed in blocks, so memory use is linear.
    """
    nearest_distances = np.empty(len(points))
    references = points if others is None else others
    for start in range(0, len(points), _BLOCK_ROW_COUNT):
        rows = points[start : start + _BLOCK_ROW_COUNT]
        block = rows.copy() if metric == "precomputed" else cdist(rows, references, metric)
        if others is None:
            np.fill_diagonal(block[:, start:], np.inf)
        nearest_distances[start : start + _BLOCK_ROW_COUNT] = block.min(axis=1, initial=np.inf)
    return nearest_distances
