"""Theorem 1 and Claims 1 to 7 of the VSLE paper, against exact minimum covers."""

import itertools
import math
from functools import cache

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from activesearch.search import bounds, covers
from activesearch.search.difficulty import difficulty
from activesearch.search.farthest import cost, flnn, fnn

METRICS = st.sampled_from(["euclidean", "chebyshev", "cityblock"])


def compute_minimum_cover(distances, d0):
    """Return the exact minimum cover size, by exhaustive search."""

    @cache
    def count_min_groups(uncovered):
        if not uncovered:
            return 0
        first, *others = sorted(uncovered)
        neighbours = [k for k in others if distances[first, k] <= d0]
        groups = itertools.chain(*(itertools.combinations(neighbours, n) for n in range(len(neighbours) + 1)))
        valid_groups = (
            g for g in groups if all(distances[a, b] <= d0 for a, b in itertools.combinations(g, 2))
        )
        return 1 + min(count_min_groups(uncovered - {first, *group}) for group in valid_groups)

    return count_min_groups(frozenset(range(len(distances))))


@st.composite
def draw_task(draw):
    """Points of a coarse grid in the unit cube, so that ties, duplicates and cell borders are common."""
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    count, steps = draw(st.integers(2, 9)), draw(st.sampled_from([4, 8, 64]))
    points = rng.integers(steps + 1, size=(count, draw(st.integers(1, 3)))) / steps
    return points, rng.permutation(count) < rng.integers(1, count)


def compute_worst_flnn_cost(points, labels, metric="euclidean"):
    return max(cost(flnn(points, first, metric), labels) for first in range(len(points)))


@settings(max_examples=300)
@given(draw_task(), METRICS, st.sampled_from([1, 0.9, 0.5]))
def test_flnn_cost_is_at_most_minimum_cover(task, metric, d0_fraction):
    """Theorem 1.2 and Claim 7."""
    d0 = bounds.just_under(bounds.target_distance(*task, metric) * d0_fraction)
    assert compute_worst_flnn_cost(*task, metric) <= compute_minimum_cover(
        covers.pairwise(task[0], metric), d0
    )


@settings(max_examples=300)
@given(draw_task(), st.sampled_from([1, 0.9, 0.5]))
def test_flnn_cost_and_cover_are_at_most_populated_cells_and_bounded_space(task, d0_fraction):
    """Claims 5 and 6."""
    points, _ = task
    d0 = bounds.just_under(bounds.target_distance(*task, "chebyshev")) * d0_fraction
    assume(d0 > 0)
    cover = compute_minimum_cover(covers.pairwise(points, "chebyshev"), d0)
    cells = bounds.populated_cells(points, d0)
    assert (
        compute_worst_flnn_cost(*task, "chebyshev")
        <= cover
        <= cells
        <= bounds.bounded_space(*points.shape, d0)
    )


@given(st.integers(2, 6), st.integers(1, 2), st.randoms())
def test_adversarial_labels_make_any_order_cost_minimum_cover(cluster_count, copies, random):
    """Theorem 1.1 and Claim 4. Until its first target, any algorithm is just an order."""
    clusters = np.arange(cluster_count).repeat(copies)
    order = random.sample(range(len(clusters)), len(clusters))
    labels = clusters == list(dict.fromkeys(clusters[order]))[-1]
    assert bounds.target_distance(clusters[:, None], labels) > 0.9
    assert (
        cost(order, labels) >= compute_minimum_cover(covers.pairwise(clusters[:, None]), 0.9) == cluster_count
    )


@pytest.mark.parametrize(("d0", "dimensions"), [(0.3, 1), (0.3, 2), (0.5, 3), (0.25, 2)])
def test_grid_attains_bounded_space_bound(d0, dimensions):
    """Claim 3."""
    grid = np.array(list(itertools.product(np.linspace(0, 1, math.ceil(1 / d0)), repeat=dimensions)))
    order = list(flnn(grid, 0, "chebyshev"))
    labels = np.arange(len(grid)) == order[-1]
    assert bounds.target_distance(grid, labels, "chebyshev") > d0
    assert cost(order, labels) == bounds.bounded_space(1000, dimensions, d0)


@given(draw_task(), METRICS, st.sampled_from([0, 0.1, 0.3]))
def test_fnn_attains_isolated_point_bound_for_one_target(task, metric, d0):
    """Claims 1 and 2."""
    points, _ = task
    valid_labellings = [
        one_hot for one_hot in np.eye(len(points)) if bounds.target_distance(points, one_hot, metric) > d0
    ]
    worst = max((cost(fnn(points, metric), one_hot) for one_hot in valid_labellings), default=0)
    assert worst == bounds.isolated_points(points, d0, metric)


@settings(max_examples=200)
@given(draw_task(), METRICS)
def test_cover_bounds_contain_minimum_cover(task, metric):
    result, distances = difficulty(*task, metric), covers.pairwise(task[0], metric)
    exact = compute_minimum_cover(distances, bounds.just_under(result.target_distance))
    assert result.flnn_worst == compute_worst_flnn_cost(*task, metric)
    assert result.fnn == cost(fnn(task[0], metric), task[1])
    assert result.isolated_points == bounds.isolated_points(
        task[0], bounds.just_under(result.target_distance), metric
    )
    assert result.flnn_worst <= result.cover[0] <= exact <= result.cover[1]
    assert compute_worst_flnn_cost(*task, "chebyshev") <= result.populated_cells <= result.bounded_space


@given(draw_task(), METRICS, st.sampled_from([0, 0.25, 0.5, 1]))
def test_covers_and_packings_are_valid(task, metric, d0):
    distances = covers.pairwise(task[0], metric)
    for cover in covers.greedy_cover(distances, d0), covers.gonzalez_cover(distances, d0):
        assert cover.min() == 0
        assert distances[cover[:, None] == cover].max() <= d0
    assert all(distances[pair] > d0 for pair in itertools.combinations(covers.packing(distances, d0), 2))


@given(draw_task(), st.sampled_from([0, 0.25, 0.5, 1]))
def test_gonzalez_stops_at_first_valid_cover(task, d0):
    distances, order = covers.pairwise(task[0]), list(flnn(task[0]))
    partitions = (distances[order[:k]].argmin(axis=0) for k in range(1, len(order) + 1))
    expected = next(p for p in partitions if distances[p[:, None] == p].max() <= d0)
    assert covers.gonzalez_cover(distances, d0).tolist() == expected.tolist()


def test_theorem_1_fails_when_d0_equals_target_distance():
    points, labels = [[0], [1]], [0, 1]
    assert compute_minimum_cover(covers.pairwise(points), bounds.target_distance(points, labels)) == 1
    assert compute_worst_flnn_cost(points, labels) == 2


def test_cover_is_not_lower_bound_for_fixed_candidates():
    angles = np.arange(5) * 2 * np.pi / 5
    pentagon, d0 = np.column_stack([np.cos(angles), np.sin(angles)]), 1.5
    labellings = [labels for labels in itertools.product([0, 1], repeat=5) if any(labels)]
    valid_labellings = [labels for labels in labellings if bounds.target_distance(pentagon, labels) > d0]
    assert compute_minimum_cover(covers.pairwise(pentagon), d0) == 3
    assert max(compute_worst_flnn_cost(pentagon, labels) for labels in valid_labellings) == 2


def test_half_of_gonzalez_cover_is_not_lower_bound():
    distances = covers.pairwise([[1, 6], [5, 6], [1, 1], [7, 2], [9, 6], [4, 1]])
    assert covers.size(covers.gonzalez_cover(distances, 6)) == 5
    assert compute_minimum_cover(distances, 6) == 2


def test_target_identical_to_non_targets_may_need_every_query():
    assert difficulty([[1.0]] * 4, [0, 0, 0, 1]).cover == (4, 4)


def test_task_with_only_targets_needs_one_query():
    assert difficulty([[1.0], [9.0]], [1, 1]).cover == (1, 1)


def test_nearest_neighbours_are_correct_across_blocks():
    points = np.random.default_rng(0).random((700, 2))
    distances = covers.pairwise(points) + np.diag(np.full(700, np.inf))
    assert fnn(points) == np.argsort(-distances.min(axis=1), kind="stable").tolist()


@pytest.mark.parametrize(
    "call",
    [
        lambda: difficulty([[0], [1]], [0, 0]),
        lambda: difficulty([[0], [1]], [1]),
        lambda: difficulty([[0], [1]], [2, 1]),
        lambda: difficulty([[0], [np.nan]], [0, 1]),
        lambda: difficulty(np.zeros((5001, 1)), np.ones(5001)),
        lambda: bounds.populated_cells([[2.0]], 0.1),
        lambda: bounds.bounded_space(5, 2, 0),
        lambda: covers.greedy_cover([[0, 1], [2, 0]], 1),
        lambda: list(flnn([[0]], first=1)),
    ],
)
def test_invalid_input_is_rejected(call):
    with pytest.raises(ValueError, match="must"):
        call()
