"""The difficulty of a labelled search task: the VSLE paper's bounds, and the costs of FNN and FLNN."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from activesearch.geometry import Array
from activesearch.search import bounds, covers
from activesearch.search.farthest import cost, rank_by_isolation, traverse
from activesearch.search.points import Metric, as_labels, as_points, compute_nearest_distances

_MAX_FLNN_STARTS = 100


@dataclass(frozen=True)
class Difficulty:
    """Every field but the first three counts queries up to and including the first target."""

    candidates: int
    targets: int
    target_distance: float
    """d_T. The bounds use the largest d₀ below it."""
    cover: tuple[int, int]
    """The lower and upper bounds on the minimum cover size, which bounds the cost of FLNN."""
    greedy_cover: int
    gonzalez_cover: int
    isolated_points: int
    populated_cells: int
    bounded_space: int
    """This and `populated_cells` bound FLNN under Chebyshev distance, with features scaled into [0, 1]."""
    fnn: int
    flnn_best: int
    flnn_mean: float
    flnn_worst: int
    """FLNN's statistics are over every first candidate, or 100 evenly spaced ones if there are more."""
    random_mean: float
    random_worst: int


def difficulty(features: ArrayLike, labels: ArrayLike, metric: Metric = "euclidean") -> Difficulty:
    """Return the bounds and costs for up to 5,000 candidates, of which at least one is a target."""
    points = as_points(features)
    candidate_count, targets = len(points), as_labels(labels, len(points))
    distances = covers.pairwise(points, metric)
    target_distance = bounds.target_distance(points, targets, metric)
    d0 = bounds.just_under(target_distance)
    starts = np.linspace(0, candidate_count - 1, min(candidate_count, _MAX_FLNN_STARTS)).round().astype(int)
    costs = [cost(traverse(distances.__getitem__, candidate_count, first), targets) for first in starts]
    greedy = covers.size(covers.greedy_cover(distances, d0))
    gonzalez = covers.size(covers.gonzalez_cover(distances, d0))
    populated, bounded = _compute_cube_bounds(points, targets)
    nearest_distances = compute_nearest_distances(distances, None, "precomputed")
    target_count = int(targets.sum())
    return Difficulty(
        candidates=candidate_count,
        targets=target_count,
        target_distance=target_distance,
        cover=(max(len(covers.packing(distances, d0)), *costs), min(greedy, gonzalez)),
        greedy_cover=greedy,
        gonzalez_cover=gonzalez,
        isolated_points=int((nearest_distances > d0).sum()),
        populated_cells=populated,
        bounded_space=bounded,
        fnn=cost(rank_by_isolation(nearest_distances), targets),
        flnn_best=min(costs),
        flnn_mean=float(np.mean(costs)),
        flnn_worst=max(costs),
        random_mean=(candidate_count + 1) / (target_count + 1),
        random_worst=candidate_count - target_count + 1,
    )


def _compute_cube_bounds(points: Array, targets: Array) -> tuple[int, int]:
    """Return the `populated_cells` and `bounded_space` bounds of `points` scaled into the unit cube."""
    scaled = (points - points.min(axis=0)) / (np.ptp(points, axis=0).max() or 1)
    d0 = bounds.just_under(bounds.target_distance(scaled, targets, "chebyshev"))
    if d0 <= 0:
        return len(scaled), len(scaled)
    return bounds.populated_cells(scaled, d0), bounds.bounded_space(len(scaled), scaled.shape[1], d0)
