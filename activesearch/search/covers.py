"""Covers: partitions of the candidates into groups of diameter ≤ d₀ (Avraham and Lindenbaum, 4.3 and 6.1).

The minimum cover size bounds FLNN's queries for a first target. Computing it is NP-hard, so it is bracketed:
any cover is an upper bound, and any packing a lower one. A cover is an array of group numbers by candidate.
"""

import numpy as np
from numpy.typing import ArrayLike
from scipy.spatial.distance import pdist, squareform

from activesearch.geometry import Array
from activesearch.search.farthest import traverse
from activesearch.search.points import Metric, as_points

MAX_CANDIDATES = 5000
"""Limits the memory of the n × n distance matrix."""


def pairwise(features: ArrayLike, metric: Metric = "euclidean") -> Array:
    """Return the n × n distance matrix of `features`, which is the input of the other functions."""
    points = as_points(features)
    if len(points) > MAX_CANDIDATES:
        raise ValueError(f"a cover must have at most {MAX_CANDIDATES} candidates, not {len(points)}")
    return np.asarray(squareform(pdist(points, metric)) if len(points) else np.zeros((0, 0)))


def greedy_cover(distances: ArrayLike, d0: float) -> Array:
    """Return a cover, adding to each group the eligible candidate with the fewest uncovered neighbours."""
    is_adjacent = _build_adjacency(distances, d0)
    groups, neighbour_counts = np.full(len(is_adjacent), -1), is_adjacent.sum(axis=1)
    group = 0
    while (is_eligible := groups < 0).any():
        while is_eligible.any():
            member = _find_min_degree(is_eligible, neighbour_counts)
            groups[member] = group
            neighbour_counts -= is_adjacent[member]
            is_eligible &= is_adjacent[member] & (groups < 0)
        group += 1
    return groups


def gonzalez_cover(distances: ArrayLike, d0: float, first: int = 0) -> Array:
    """Return a cover by nearest centre, adding centres in FLNN order until no diameter exceeds `d0`."""
    is_adjacent, matrix = _build_adjacency(distances, d0), np.asarray(distances, float)
    groups, centre_distances = np.zeros(len(is_adjacent), int), np.full(len(is_adjacent), np.inf)
    violation_count = int((~is_adjacent).sum())
    for group, centre in enumerate(traverse(matrix.__getitem__, len(is_adjacent), first)):
        is_reassigned = matrix[centre] < centre_distances
        is_reassigned[centre] = True
        # `violation_count` is the number of ordered pairs within a group that are more than `d0` apart.
        is_far = ~is_adjacent[is_reassigned]
        was_violation = is_far & (groups[is_reassigned, None] == groups)
        created_count = is_far[:, is_reassigned].sum()
        removed_count = was_violation[:, is_reassigned].sum() + 2 * was_violation[:, ~is_reassigned].sum()
        violation_count += created_count - removed_count
        groups[is_reassigned], centre_distances[is_reassigned] = group, matrix[centre, is_reassigned]
        if not violation_count:
            break
    return groups


def packing(distances: ArrayLike, d0: float) -> list[int]:
    """Return the indices of candidates that are pairwise more than `d0` apart, selected greedily."""
    is_adjacent = _build_adjacency(distances, d0)
    is_remaining, neighbour_counts = np.ones(len(is_adjacent), bool), is_adjacent.sum(axis=1)
    selected = []
    while is_remaining.any():
        selected.append(_find_min_degree(is_remaining, neighbour_counts))
        is_removed = is_remaining & is_adjacent[selected[-1]]
        neighbour_counts -= is_adjacent[is_removed].sum(axis=0)
        is_remaining &= ~is_removed
    return selected


def size(cover: Array) -> int:
    """Return the number of groups in `cover`."""
    return len(np.unique(cover))


def _build_adjacency(distances: ArrayLike, d0: float) -> Array:
    """Return the mask of pairs at most `d0` apart, including each candidate with itself."""
    matrix = np.asarray(distances, float)
    if matrix.ndim != 2 or not np.array_equal(matrix, matrix.T) or matrix.diagonal().any():
        raise ValueError("distances must be a symmetric matrix with zeros on its diagonal; see `pairwise`")
    is_adjacent = matrix <= d0
    np.fill_diagonal(is_adjacent, True)
    return is_adjacent


def _find_min_degree(is_eligible: Array, neighbour_counts: Array) -> int:
    return int(np.where(is_eligible, neighbour_counts, len(is_eligible) + 1).argmin())
