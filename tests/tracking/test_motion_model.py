import numpy as np
import pytest

from activesearch.geometry import add_offset, compute_offset, compute_separation
from activesearch.tracking import motion_model
from activesearch.tracking.association import Measurements, associate
from activesearch.tracking.motion_model import CONSTANT_VELOCITY, STATIONARY

STATE = np.dtype(motion_model.STATE_FIELDS)
SIGMA_DEG, MOBILITY = 0.05, 0.3


def create_measurements(time, position):
    boxes, variances = np.array([[*position, 1.0, 1.0]]), np.full((1, 2), SIGMA_DEG**2)
    return Measurements(time, boxes, variances, 0.15, np.array([0.004]), np.zeros((1, 4), bool))


def filter_positions(times, positions):
    """Return the state of one track after all the measurements, each of which must match it."""
    first, *others = map(create_measurements, times, positions, strict=True)
    states = motion_model.create_states(STATE, first.boxes, first.variances, first.time)
    for measurements in others:
        prediction = motion_model.predict(states, measurements.time, MOBILITY)
        matches = associate(measurements, states, prediction, prediction.weights)
        states = matches.apply(states, prediction, measurements)
        assert len(states) == 1, f"no match at {measurements.time} s"
    return states


def test_offsets_across_the_pan_seam_are_short_and_invertible():
    random = np.random.default_rng(0)
    origins = np.column_stack([random.choice([-179.9, 179.9], 500), random.uniform(-70, 70, 500)])
    offsets = random.uniform(-1, 1, (500, 2))
    targets = add_offset(origins, offsets)
    assert (origins[:, 0] * targets[:, 0] < 0).sum() > 100
    assert abs(targets[:, 0]).max() <= 180
    np.testing.assert_allclose(compute_offset(origins, targets), offsets, atol=1e-9)
    np.testing.assert_allclose(compute_separation(*origins.T, *targets.T), np.hypot(*offsets.T), rtol=0.02)


@pytest.mark.parametrize("seed", range(3))
def test_constant_velocity_hypothesis_equals_a_matrix_kalman_filter(seed):
    random, velocity, variances = np.random.default_rng(seed), np.array([0.8, 0.0]), np.full((1, 2), 0.01)
    states = motion_model.create_states(STATE, np.array([[0, 0, 1.0, 1.0]]), variances, 0.0)
    states["velocity"], states["velocity_variance"], states["stationary_probability"] = (0.5, 0.1), 0.2, 0
    mean, covariance = np.array([0, 0, 0.5, 0.1]), np.diag([0.01, 0.01, 0.2, 0.2])
    time, observation_matrix = 0.0, np.eye(2, 4)
    for gap_s in random.uniform(0.2, 3, 20):
        time += gap_s
        position = velocity * time + random.normal(0, 0.1, 2)

        speed = np.sqrt(mean[2:] @ mean[2:] + covariance[2:, 2:].trace())
        noise = np.array([[gap_s**3 / 3, gap_s**2 / 2], [gap_s**2 / 2, gap_s]])
        noise = noise * speed**3 / motion_model._PERSISTENCE_SIZES + np.diag([motion_model._SWAY_SIZES**2, 0])
        transition = np.kron([[1, gap_s], [0, 1]], np.eye(2))
        mean, covariance = (
            transition @ mean,
            transition @ covariance @ transition.T + np.kron(noise, np.eye(2)),
        )
        gain = covariance[:, :2] @ np.linalg.inv(covariance[:2, :2] + np.diag(variances[0]))
        mean += gain @ (position - mean[:2])
        covariance -= gain @ observation_matrix @ covariance

        prediction = motion_model.predict(states, time, MOBILITY)
        offsets = compute_offset(states["position"], position)
        motion_model.update(states, prediction, np.eye(4)[[CONSTANT_VELOCITY]], offsets, variances, time)
        [state] = states
        assert [*state["position"], *state["velocity"]] == pytest.approx(mean, abs=1e-4)
        assert [*state["position_variance"], *state["velocity_variance"]] == pytest.approx(
            covariance.diagonal(), rel=1e-3
        )
        assert state["covariance"] == pytest.approx(covariance.diagonal(2), rel=1e-3)


@pytest.mark.parametrize("seed", range(4))
def test_velocity_is_estimated_across_the_pan_seam_from_irregular_timestamps(seed):
    random = np.random.default_rng(seed)
    times, velocity = random.uniform(0.2, 0.6, 25).cumsum(), np.array([0.7, random.uniform(-0.2, 0.2)])
    offsets = velocity * times[:, None] + random.normal(0, SIGMA_DEG, (25, 2))
    states = filter_positions(times, add_offset(np.array([177.0, -20.0]), offsets))
    assert states["position"][0, 0] < 0
    assert motion_model.get_velocities(states)[0] == pytest.approx(velocity, abs=0.2)


@pytest.mark.parametrize("gap_s", [0.2, 10, 600, 86400])
def test_gate_of_a_parked_object_does_not_grow_with_the_gap(gap_s):
    positions = np.random.default_rng(0).normal(0, SIGMA_DEG, (60, 2))
    states = filter_positions(5.0 * np.arange(-59, 1), positions)
    prediction = motion_model.predict(states, gap_s, MOBILITY)
    assert prediction.weights.sum() == pytest.approx(1)
    assert np.sqrt(prediction.position_variances[0, STATIONARY]).max() < 1.5 * SIGMA_DEG
    match_counts = [
        len(associate(create_measurements(gap_s, (pan, 0)), states, prediction, prediction.weights).offsets)
        for pan in (0.05, 2, 5, 18)
    ]
    assert match_counts == [1, 0, 0, 0]
