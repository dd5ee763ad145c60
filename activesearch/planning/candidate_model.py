"""How likely each candidate is a target, by VSLE over its size, position, speed and appearance."""

import numpy as np

from activesearch.geometry import Array, Lens
from activesearch.planning.traffic_map import FEATURE_COUNT
from activesearch.search.covariance import compute_gaussian_correlation
from activesearch.search.estimator import Estimator
from activesearch.tracking.motion_model import get_sizes, get_velocities

_LENGTH_SCALES = np.array([0.9, 0.25, 0.5, 0.5, 1.2, 60.0, 60.0, 60.0, 0.9])
"""Of log size, tilt, pan on a circle (in wide views), log speed, blue, green, red, and log contrast."""
_POSITION = slice(1, 4)
_MIN_SPEED = 0.05
"""Speeds below this, in sizes per second, count as alike."""
_PRIOR_PROBABILITY, _MIN_PROBABILITY = 0.6, 0.002
_SHARED_VARIANCE, _APPEARANCE_VARIANCE, _LOCAL_VARIANCE, _LABEL_NOISE = 0.02, 0.05, 0.05, 0.2
_MAX_LABEL_COUNT = 200


def compute_features(lens: Lens, candidates: Array) -> Array:
    """Return the features of rows of `CANDIDATE`, in length scales."""
    sizes = get_sizes(candidates)
    log_speeds = np.log(np.hypot(*get_velocities(candidates).T) / sizes + _MIN_SPEED)
    pans, tilts = np.radians(candidates["position"].T)
    positions = np.column_stack([tilts, np.cos(pans), np.sin(pans)]) / np.radians(lens.hfov)
    columns = [
        np.log(sizes),
        positions,
        log_speeds,
        candidates["colour"],
        np.log(candidates["contrast"] + 1e-3),
    ]
    return np.asarray(np.column_stack(columns) / _LENGTH_SCALES)


def _compute_covariance(features: Array, others: Array) -> Array:
    appearance = compute_gaussian_correlation(
        np.delete(features, _POSITION, axis=1), np.delete(others, _POSITION, axis=1)
    )
    nearness = compute_gaussian_correlation(features[:, _POSITION], others[:, _POSITION])
    return _SHARED_VARIANCE + appearance * (_APPEARANCE_VARIANCE + _LOCAL_VARIANCE * nearness)


class CandidateClassifier:
    """VSLE over candidates: a wave or a branch that is rejected lowers the priority of its kind."""

    def __init__(self) -> None:
        self._features, self._labels, self._noise = np.zeros((0, FEATURE_COUNT)), np.zeros(0), np.zeros(0)
        self._weights: Array | None = None

    def add_labels(self, features: Array, is_target: Array, confidences: Array) -> None:
        """A label's confidence is the probability that the frame would have detected a target."""
        self._features = np.vstack([self._features, features])[-_MAX_LABEL_COUNT:]
        self._labels = np.append(self._labels, is_target)[-_MAX_LABEL_COUNT:]
        self._noise = np.append(self._noise, _LABEL_NOISE / confidences)[-_MAX_LABEL_COUNT:]
        self._weights = None

    def estimate_probabilities(self, features: Array) -> Array:
        if not len(self._labels):
            return np.full(len(features), _PRIOR_PROBABILITY)
        if self._weights is None:
            estimator, covariance = Estimator(), _compute_covariance(self._features, self._features)
            estimator.add(
                covariance[:0], covariance + np.diag(self._noise), self._labels - _PRIOR_PROBABILITY
            )
            self._weights = estimator.compute_weights()
        estimates = _PRIOR_PROBABILITY + _compute_covariance(features, self._features) @ self._weights
        return np.asarray(estimates.clip(_MIN_PROBABILITY, 1))
