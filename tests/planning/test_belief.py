import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import minimize

from activesearch.planning.belief import Belief
from activesearch.planning.cell_candidates import CellCandidates
from activesearch.search.kernel import CandidateFeatures, Kernel

CELL_COUNT, NO_INDICES = 400, np.zeros(0, int)
BOAT_CELLS, BUOY_CELLS = np.arange(0, CELL_COUNT, 20), np.arange(10, CELL_COUNT, 20)


def create_harbour_candidates(seed=0):
    rng = np.random.default_rng(seed)
    features = rng.normal(0, 0.05, (CELL_COUNT, 2)).astype(np.float32)
    features[BOAT_CELLS, 0] += 1
    features[BUOY_CELLS, 1] += 1
    prior = np.full((3, CELL_COUNT), 1e-3, np.float32)
    prior[:, [*BOAT_CELLS, *BUOY_CELLS]] = 0.1
    candidate_features = CandidateFeatures(
        features, rng.uniform(-180, 180, CELL_COUNT), rng.uniform(-20, 20, CELL_COUNT)
    )
    return CellCandidates(candidate_features, prior, np.log([30, 15, 7]), 0.75, np.ones((2, 2)), Kernel())


def compute_boat_to_buoy_ratio(belief):
    return belief.rate[1, BOAT_CELLS[5:]].mean() / belief.rate[1, BUOY_CELLS[5:]].mean()


def test_detection_raises_rate_of_similar_cells():
    belief = Belief(create_harbour_candidates())
    belief.apply_look(BOAT_CELLS[:1], np.ones((3, 1)), BOAT_CELLS[:1], np.array([1]))
    assert compute_boat_to_buoy_ratio(belief) > 2


def test_negative_results_lower_rate_of_similar_cells():
    belief = Belief(create_harbour_candidates())
    belief.apply_look(BUOY_CELLS[:4], np.ones((3, 4)), NO_INDICES, NO_INDICES)
    assert compute_boat_to_buoy_ratio(belief) > 1.5


def test_negative_result_at_large_size_barely_affects_small_sizes():
    belief = Belief(create_harbour_candidates())
    belief.apply_look(
        BUOY_CELLS, np.array([[1.0], [0], [0]]).repeat(len(BUOY_CELLS), axis=1), NO_INDICES, NO_INDICES
    )
    large, _, small = (belief.rate / belief.candidates.prior)[:, BUOY_CELLS].mean(axis=1)
    assert large < small / 2


@settings(max_examples=15)
@given(st.integers(0, 1000))
def test_rate_equals_mode_of_poisson_posterior(seed):
    rng, candidates = np.random.default_rng(seed), create_harbour_candidates(seed)
    cells, sizes = rng.integers(CELL_COUNT, size=6), rng.integers(3, size=6)
    evidence = candidates.create_empty_evidence(cells, sizes)
    observed = evidence["found"] = rng.integers(3, size=6)
    expected = evidence["expected"] = rng.uniform(0.3, 2, 6)
    cholesky_factor = np.linalg.cholesky(candidates.compute_covariance(evidence, evidence) + 1e-4 * np.eye(6))

    def compute_negative_log_posterior(z):
        return z @ z / 2 + expected @ np.exp(cholesky_factor @ z) - observed @ cholesky_factor @ z

    shift = np.log(Belief(candidates, evidence).rate / candidates.prior)[sizes, cells]
    assert shift == pytest.approx(
        cholesky_factor @ minimize(compute_negative_log_posterior, np.zeros(6)).x, abs=0.2
    )


def test_repeated_evidence_stays_within_capacity_and_finite():
    belief = Belief(create_harbour_candidates(), capacity=24)
    for _ in range(200):
        belief.apply_look(
            np.array([BOAT_CELLS[0], BUOY_CELLS[0]]), np.ones((3, 2)), BOAT_CELLS[:1], np.array([1])
        )
        assert len(belief.evidence) <= 24
    assert np.isfinite(belief.rate).all()
    assert compute_boat_to_buoy_ratio(belief) > 2
