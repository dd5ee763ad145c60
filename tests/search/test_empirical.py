import numpy as np
import pytest

from activesearch.search.empirical import estimate_covariance


def test_interval_estimates_follow_paper_formula():
    # Target pairs lie 1, 2 and 3 apart; (3, 4) is the one mixed pair at 1, (1, 4) the one at 3.
    covariance = estimate_covariance([([[0], [1], [3], [4], [10]], [1, 1, 1, 0, 0])], intervals=4)
    assert covariance.pairs.tolist() == [2, 1, 2, 5]
    np.testing.assert_allclose(covariance.values, np.array([1 / 2, 1, 1 / 2, 0]) - 0.6**2)
    np.testing.assert_allclose(covariance.distances, [1, 2, 3, 7.2])


@pytest.mark.parametrize("scale", [0.05, 0.15])
def test_fit_recovers_scale_of_poisson_switching_labels(scale):
    """Labels redrawn at the points of a Poisson process have covariance μ(1 − μ) exp(−d / scale)."""
    rng, scenes = np.random.default_rng(0), []
    for _ in range(400):
        positions, switch_positions = rng.random(60), np.cumsum(rng.exponential(scale, 100))
        scenes.append(
            (positions[:, None], (rng.random(101) < 0.3)[np.searchsorted(switch_positions, positions)])
        )
    covariance = estimate_covariance(scenes, intervals=12)
    assert covariance.scale == pytest.approx(scale, rel=0.25)
    assert covariance.fitted(0) == pytest.approx(0.3 * 0.7, rel=0.15)


def test_scenes_without_two_targets_are_rejected():
    with pytest.raises(ValueError, match="two targets"):
        estimate_covariance([([[0], [1]], [1, 0]), ([[0], [1]], [0, 1])])
