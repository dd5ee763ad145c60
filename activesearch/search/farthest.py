"""The deterministic searches for a first target, FNN and FLNN (Avraham and Lindenbaum, 4.5).

Every label before the first target is negative, so each is an order of the candidates and needs no oracle.
"""

from collections.abc import Callable, Iterable, Iterator

import numpy as np
from numpy.typing import ArrayLike
from scipy.spatial.distance import cdist

from activesearch.geometry import Array
from activesearch.search.points import (
    Metric,
    MetricOrPrecomputed,
    as_labels,
    as_points,
    compute_nearest_distances,
)


def fnn(features: ArrayLike, metric: MetricOrPrecomputed = "euclidean") -> list[int]:
    """Farthest Nearest Neighbour: return the indices by descending distance to the nearest neighbour."""
    return rank_by_isolation(compute_nearest_distances(as_points(features), None, metric))


def rank_by_isolation(nearest_distances: Array) -> list[int]:
    """Return the FNN order, given each candidate's distance to its nearest neighbour."""
    return [int(index) for index in np.argsort(-nearest_distances, kind="stable")]


def flnn(features: ArrayLike, first: int = 0, metric: Metric = "euclidean") -> Iterator[int]:
    """Farthest Labelled Nearest Neighbour: yield `first`, then always the farthest from those yielded."""
    points = as_points(features)
    return traverse(lambda index: cdist(points[index : index + 1], points, metric)[0], len(points), first)


def traverse(distances_from: Callable[[int], Array], count: int, first: int) -> Iterator[int]:
    """Yield the FLNN order of `count` candidates. `distances_from(index)` gives the distances to all."""
    if count and not 0 <= first < count:
        raise ValueError(f"first must be from 0 to {count - 1}, not {first}")
    min_distances, current = np.full(count, np.inf), first
    for _ in range(count):
        yield current
        np.minimum(min_distances, distances_from(current), out=min_distances)
        min_distances[current] = -1
        current = int(min_distances.argmax())


def cost(order: Iterable[int], labels: ArrayLike) -> int:
    """Return the number of queries in `order` up to and including the first target."""
    targets = as_labels(labels, np.size(labels))
    for query_count, candidate in enumerate(order, 1):
        if targets[candidate]:
            return query_count
    raise ValueError("order must contain a candidate whose label is 1")
