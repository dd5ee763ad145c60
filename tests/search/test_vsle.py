import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from activesearch.search.vsle import VSLE


def solve_directly(features, prior, scale, noise, labelled, labels):
    """Return the estimates by the formula of section 5.4 of the paper, with no incremental updates."""
    standard_deviation = np.sqrt(prior * (1 - prior))
    distance = np.linalg.norm(features[:, None] - features, axis=2)
    covariance = np.outer(standard_deviation, standard_deviation) * np.exp(-distance / scale)
    noise_covariance = np.diag(noise * standard_deviation[labelled] ** 2)
    label_covariance = covariance[np.ix_(labelled, labelled)] + noise_covariance
    return prior + np.linalg.solve(label_covariance, covariance[labelled]).T @ (labels - prior[labelled])


@given(st.integers(0, 2**32), st.integers(2, 60), st.integers(1, 8), st.sampled_from([1e-6, 0.1]))
def test_incremental_updates_equal_direct_solve(seed, count, batch_size, noise):
    rng = np.random.default_rng(seed)
    features = rng.normal(size=(count, 4))[rng.integers(count, size=count)]  # with duplicates
    prior, labels, order = rng.uniform(0.02, 0.6, count), rng.integers(2, size=count), rng.permutation(count)
    search = VSLE(features, prior, noise=noise)
    for start in range(0, count, batch_size):
        search.update(order[start : start + batch_size], labels[order[start : start + batch_size]])
        labelled = order[: start + batch_size]
        expected = solve_directly(features, prior, search.scale, noise, labelled, labels[labelled])
        np.testing.assert_allclose(search.estimates(), expected, atol=1e-6)
    assert search.best() is None


def test_negative_label_lowers_priority_of_similar_candidates():
    search = VSLE([[0.0], [0.01], [0.02], [5.0]], [0.3, 0.3, 0.3, 0.1])
    search.update(search.best(), 0)
    assert search.best() == 3


def test_model_features_prioritise_similar_candidate():
    assert VSLE([[0.0], [3.0], [6.0]], models=[[3.2]]).best() == 1


def test_estimates_are_invariant_to_feature_scale():
    features = np.random.default_rng(0).normal(size=(30, 3))
    searches = [VSLE(features), VSLE(features * 1000)]
    for search in searches:
        search.update([0, 1], [1, 0])
    np.testing.assert_allclose(searches[0].estimates(), searches[1].estimates())


@pytest.mark.parametrize(("features", "prior"), [([[np.nan]], 0.1), ([1.0], 0.1), ([[1.0]], 1.0)])
def test_invalid_input_is_rejected(features, prior):
    with pytest.raises(ValueError, match="must"):
        VSLE(features, prior)


@given(st.integers(0, 2**32), st.integers(2, 30), st.sampled_from([1, 3, 100]))
def test_nearest_neighbour_form_equals_direct_solve_over_nearest_labels(seed, count, neighbours):
    rng = np.random.default_rng(seed)
    features, prior = rng.normal(size=(count, 3)), rng.uniform(0.02, 0.6, count)
    labels, labelled = rng.integers(2, size=count), rng.permutation(count)[: rng.integers(1, count)]
    search = VSLE(features, prior, neighbours=neighbours)
    search.update(labelled, labels[labelled])
    for k, estimate in enumerate(search.estimates()):
        nearest = labelled[np.argsort(np.linalg.norm(features[labelled] - features[k], axis=1))[:neighbours]]
        assert estimate == pytest.approx(
            solve_directly(features, prior, search.scale, 1e-6, nearest, labels[nearest])[k]
        )


@pytest.mark.parametrize("neighbours", [None, 3])
def test_first_target_is_found_in_one_query_per_cluster_and_others_follow(neighbours):
    cluster = np.arange(5).repeat(8)
    features = np.eye(5)[cluster] + np.random.default_rng(0).normal(0, 0.01, (40, 5))
    steps = list(VSLE(features, neighbours=neighbours).run(lambda k: cluster[k] == 3, first=7))
    target_queries = [query for query, (_, is_target) in enumerate(steps, 1) if is_target]
    assert steps[0] == (7, False)
    assert sorted(k for k, _ in steps) == list(range(40))
    assert target_queries[0] <= 5
    assert target_queries == list(range(target_queries[0], target_queries[0] + 8))


@pytest.mark.parametrize("neighbours", [None, 3])
def test_duplicates_models_and_empty_input_work_in_both_forms(neighbours):
    search = VSLE([[0.0]] * 5 + [[9.0]], models=[[8.0]], neighbours=neighbours)
    first, *others = [k for k, _ in search.run(lambda k: k % 2)]
    assert (first, sorted(others)) == (5, [0, 1, 2, 3, 4])
    assert list(VSLE(np.empty((0, 2)), neighbours=neighbours).run(bool)) == []


@pytest.mark.parametrize(
    "options", [{"scale": 0}, {"neighbours": 0}, {"models": [[1, 2]]}, {"prior": [0.1] * 3}]
)
def test_invalid_options_are_rejected(options):
    with pytest.raises(ValueError, match="must"):
        VSLE([[0.0], [1.0]], **options)
