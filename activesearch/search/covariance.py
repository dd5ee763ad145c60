"""Correlation between candidates' labels as a function of the distance between their features."""

import numpy as np
from scipy.spatial.distance import cdist, pdist

from activesearch.geometry import Array

_MIN_EXPONENT = -20
"""Keeps products of correlations above the subnormal range, where arithmetic is many times slower."""


def compute_exponential_correlation(a: Array, b: Array, scale: float) -> Array:
    """Return the paper's exp(-d / scale) between the rows of `a` and `b`, for Euclidean d."""
    return np.asarray(np.exp(cdist(a, b) / -scale))


def compute_gaussian_correlation(a: Array, b: Array) -> Array:
    """Return exp(-d² / 2) between the rows of `a` and `b`, using one matrix product."""
    exponent = a @ b.T
    exponent -= 0.5 * np.einsum("ij,ij->i", a, a)[:, None]
    exponent -= 0.5 * np.einsum("ij,ij->i", b, b)
    return np.asarray(np.exp(np.clip(exponent, _MIN_EXPONENT, 0, out=exponent), out=exponent))


def compute_median_distance(features: Array, sample_count: int = 400) -> float:
    """Return the median non-zero distance among about `sample_count` rows of `features`, or 1 if none."""
    distances = pdist(features[:: max(1, len(features) // sample_count)])
    distances = distances[distances > 0]
    return float(np.median(distances)) if len(distances) else 1.0
