"""Cover-free bounds on the queries needed to find a first target (Avraham and Lindenbaum, 4.3 to 4.5).

Each takes a distance d₀ and holds for labellings whose max-min target distance is *greater* than d₀.
"""

import math

import numpy as np
from numpy.typing import ArrayLike

from activesearch.search.points import (
    Metric,
    MetricOrPrecomputed,
    as_labels,
    as_points,
    compute_nearest_distances,
)


def target_distance(features: ArrayLike, labels: ArrayLike, metric: Metric = "euclidean") -> float:
    """Return d_T, the maximum over targets of the distance to the nearest non-target."""
    points = as_points(features)
    targets = as_labels(labels, len(points))
    if not targets.any():
        raise ValueError("labels must contain at least one 1 (a target), but all are 0")
    return float(compute_nearest_distances(points[targets], points[~targets], metric).max())


def just_under(distance: float) -> float:
    """Return the largest d₀ below d_T = `distance`. It gives the tightest bounds; at d_T they can fail."""
    return math.nextafter(distance, -math.inf)


def isolated_points(features: ArrayLike, d0: float, metric: MetricOrPrecomputed = "euclidean") -> int:
    """Count the candidates with no neighbour within `d0`: a lower bound on the worst case (Claim 2)."""
    return int((compute_nearest_distances(as_points(features), None, metric) > d0).sum())


def bounded_space(count: int, dimensions: int, d0: float) -> int:
    """Return min(⌈1/d₀⌉^m, n), the Chebyshev worst case for n candidates in [0, 1]^m (Claims 3 and 5)."""
    return int(min(_count_cells_per_side(d0) ** dimensions, count))


def populated_cells(features: ArrayLike, d0: float) -> int:
    """Count the non-empty cubes of side `d0` in [0, 1]^m: an upper bound on Chebyshev FLNN (Claim 6)."""
    points, last_index = as_points(features), float(_count_cells_per_side(d0) - 1)
    if ((points < 0) | (points > 1)).any():
        raise ValueError(f"features must lie between 0 and 1, not from {points.min():g} to {points.max():g}")
    return len(np.unique(np.minimum(points // d0, last_index), axis=0))


def _count_cells_per_side(d0: float) -> int:
    if not 0 < d0 < math.inf:
        raise ValueError(f"d0 must be positive and finite, not {d0}")
    # Exact integer arithmetic, because the float 1 / d0 can round down to an integer that is too small.
    numerator, denominator = float(d0).as_integer_ratio()
    return -(-denominator // numerator)
