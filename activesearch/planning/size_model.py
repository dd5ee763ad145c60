"""How large the target behind a blob is, given the sizes of those that were detected.

A lone boat matches its blob. In a crowd blobs merge and split, but sizes follow perspective, and then the
site's own sizes say more. The estimate is the product of the two Gaussians in log size.
"""

import numpy as np

from activesearch.geometry import Array, compute_offset

_BLOB_SIGMA, _BLOB_BIAS = 0.35, -0.1
"""Of a target's log size less its blob's, which shadows and motion enlarge."""
_PRIOR_SITE_SIGMA = 0.15
_SLOPE_SIGMAS = np.array([10.0, 0.5, 1.5])
"""The prior on the mean log size, and on its change across a wide view in pan and in tilt."""
_MAX_SAMPLE_COUNT = 100
_FAILURE_STEP = 0.2


class SizeModel:
    """Bayesian linear regression of log size on direction. `scale_deg` is the width of a wide view."""

    def __init__(self, scale_deg: float) -> None:
        self._scale_deg = scale_deg
        self._boxes, self._failure_bias = np.zeros((0, 4)), 0.0
        self._coefficients, self._covariance, self._variance = np.zeros(3), np.eye(3), np.inf

    def add_boxes(self, boxes: Array) -> None:
        """Learn from the angular boxes of newly detected targets."""
        self._boxes = np.vstack([self._boxes, boxes])[-_MAX_SAMPLE_COUNT:]
        design, log_sizes = self._build_design(self._boxes), np.log(self._boxes[:, 2:].max(axis=1) + 1e-6)
        self._variance = _PRIOR_SITE_SIGMA**2
        for _ in range(3):
            self._covariance = np.linalg.inv(design.T @ design / self._variance + np.diag(_SLOPE_SIGMAS**-2))
            self._coefficients = self._covariance @ design.T @ log_sizes / self._variance
            error = np.square(log_sizes - design @ self._coefficients).sum()
            self._variance = (error + _PRIOR_SITE_SIGMA**2) / len(log_sizes)

    def add_empty_view(self, expected_count: float) -> None:
        """Note that a view found none of `expected_count` targets, which may be smaller than their blobs."""
        self._failure_bias = max(
            self._failure_bias - _FAILURE_STEP * min(expected_count, 1), -2 * _FAILURE_STEP
        )

    def get_typical_size(self) -> float:
        """Return the median size of recent targets in degrees, or 0 if none has been detected."""
        return float(np.median(self._boxes[:, 2:].max(axis=1))) if len(self._boxes) else 0.0

    def estimate_sizes(self, positions: Array, blob_sizes: Array) -> tuple[Array, Array]:
        """Return the median size in degrees, and the standard deviation of its logarithm."""
        blob_means = np.log(blob_sizes) + _BLOB_BIAS
        if not len(self._boxes):
            return np.exp(blob_means + self._failure_bias), np.full(len(blob_sizes), _BLOB_SIGMA)
        design = self._build_design(positions)
        site_variances = self._variance + (design @ self._covariance * design).sum(axis=1)
        blob_weights = site_variances / (site_variances + _BLOB_SIGMA**2)
        means = blob_weights * blob_means + (1 - blob_weights) * (design @ self._coefficients)
        return np.exp(means), _BLOB_SIGMA * np.sqrt(blob_weights)

    def _build_design(self, positions: Array) -> Array:
        offsets = compute_offset(self._boxes[0, :2], positions[:, :2]) / self._scale_deg
        return np.column_stack([np.ones(len(positions)), offsets])
