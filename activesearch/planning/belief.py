"""The posterior rate of targets by size and cell, given the recognition results so far.

This is VSLE applied to the log of the target rate. A look yields counts rather than one label, so its result
is aggregated into a few evidence rows (`found` targets where the prior `expected` some number). Each row
enters the paper's linear estimator as the noisy pseudo-label that gives the same posterior mode.
"""

import numpy as np

from activesearch.geometry import Array
from activesearch.planning.cell_candidates import CellCandidates
from activesearch.search.estimator import Estimator

SAMPLE_COUNT = 96
"""The number of samples that represent the area that one look resolved."""
MAX_NEGATIVE_ROWS = 12
"""The maximum number of evidence rows per look for the area that it resolved."""
MAX_DETECTION_ROWS = 20
"""The maximum number of evidence rows per look for its detections."""
MAX_LOG_RATE_SHIFT = 9.0
"""The maximum absolute difference between the logs of the posterior and prior rates."""
_MAX_NEWTON_STEPS = 30
_NEWTON_TOLERANCE = 0.02
_NOISE_VARIANCE_RANGE = 0.02, 1e4
_EXPOSURE_PER_DETECTION = 0.02
"""Added to the expected count per detection, so that the likelihood has a finite mode if `expected` is 0."""


class Belief:
    """The target rate of one label. Time and memory are linear in the cells, since evidence is capped."""

    evidence: Array
    """At most `capacity` evidence rows, as `CellCandidates` defines them."""
    pseudo_labels: Array
    """The pseudo-label of each evidence row and its noise variance, shaped (2, rows)."""
    rate: Array
    """The expected number of targets, detected or not, shaped (sizes, cells)."""
    _log_rate_shift: Array
    _estimator: Estimator

    def __init__(
        self, candidates: CellCandidates, evidence: Array | None = None, capacity: int = 256
    ) -> None:
        self.candidates, self._capacity = candidates, capacity
        self._cell_covariance = np.empty((2, capacity, candidates.prior.shape[1]), np.float32)
        self._refit(candidates.create_empty_evidence([], []) if evidence is None else evidence)

    def apply_look(
        self,
        cells: Array,
        resolved_fractions: Array,
        detection_cells: Array,
        detection_sizes: Array,
        detection_weights: Array | float = 1,
    ) -> None:
        """Add the evidence of one look.

        `resolved_fractions`, shaped (sizes, len(`cells`)), is the fraction that the look newly resolved. The
        new detections are given by cell and size index. A weak detection has a weight below 1.
        """
        sample_cells, sample_sizes, expected_count = self._sample_resolved_area(cells, resolved_fractions)
        point_cells = np.concatenate([detection_cells, sample_cells])
        point_sizes = np.concatenate([detection_sizes, sample_sizes])
        if not len(point_cells):
            return
        detection_count, sample_count = len(detection_cells), len(sample_cells)
        points = self.candidates.create_empty_evidence(point_cells, point_sizes)
        points["found"][:detection_count] = detection_weights
        points["expected"][detection_count:] = expected_count / SAMPLE_COUNT

        # Each point is merged into the cluster centre with which it has the highest covariance.
        negative_row_count = min(1 + int(2 * expected_count), MAX_NEGATIVE_ROWS, sample_count)
        centres = np.concatenate(
            [
                _space_indices(0, detection_count, min(detection_count, MAX_DETECTION_ROWS)),
                _space_indices(detection_count, sample_count, negative_row_count),
            ]
        )
        clusters = self.candidates.compute_covariance(points, points)[:, centres].argmax(axis=1)
        rows = points[centres]
        for field in ("found", "expected"):
            rows[field] = np.bincount(clusters, points[field], len(centres))
        # The samples followed the posterior rate, but `expected` is stored relative to the prior.
        rows["expected"] *= np.exp(-self._log_rate_shift[point_sizes[centres], point_cells[centres]])
        self.add_evidence(rows[rows["found"] + rows["expected"] > 0])

    def add_evidence(self, rows: Array) -> None:
        """Update `rate` with the evidence `rows`. Over capacity, the rows of lowest weight are dropped."""
        if len(self.evidence) + len(rows) > self._capacity:
            self._refit(np.concatenate([self.evidence, rows]))
            return
        cross_covariance = self.candidates.compute_covariance(self.evidence, rows)
        row_covariance = self.candidates.compute_covariance(rows, rows)
        mean, covariance = self._estimator.predict(cross_covariance, row_covariance)
        labels, noise_variances = _compute_pseudo_labels(mean, covariance, rows["found"], rows["expected"])
        self._estimator.add(cross_covariance, row_covariance + np.diag(noise_variances), labels)
        self.pseudo_labels = np.hstack([self.pseudo_labels, [labels, noise_variances]])
        first_new_row = len(self.evidence)
        self.evidence = np.concatenate([self.evidence, rows])
        self._cell_covariance[:, first_new_row : len(self.evidence)] = (
            self.candidates.compute_cell_covariance(rows)
        )
        self._update_rate()

    def _sample_resolved_area(self, cells: Array, resolved_fractions: Array) -> tuple[Array, Array, float]:
        """Sample the resolved area in proportion to `rate`, systematically.

        Return the samples' cell indices, their size indices, and the number of targets expected in the area.
        """
        cumulative = (self.rate[:, cells] * resolved_fractions).ravel().cumsum(dtype=float)
        total = float(cumulative[-1]) if len(cumulative) else 0.0
        quantiles = (np.arange(SAMPLE_COUNT if total > 0 else 0) + 0.5) * total / SAMPLE_COUNT
        sizes, cell_positions = np.divmod(np.searchsorted(cumulative, quantiles), max(len(cells), 1))
        return cells[cell_positions], sizes, total

    def _update_rate(self) -> None:
        weights = self._estimator.compute_weights().astype(np.float32)
        weights_by_size = self.candidates.compute_size_correlation(self.evidence) * weights
        scale_independent, scale_dependent = self._cell_covariance[:, : len(self.evidence)]
        shift = weights @ scale_independent + weights_by_size @ scale_dependent
        self._log_rate_shift = np.clip(shift, -MAX_LOG_RATE_SHIFT, MAX_LOG_RATE_SHIFT)
        self.rate = self.candidates.prior * np.exp(self._log_rate_shift)

    def _refit(self, evidence: Array) -> None:
        """Reset to the prior, then add the `evidence` rows of highest weight, up to 2/3 of the capacity."""
        self.evidence, self.pseudo_labels, self._estimator = evidence[:0], np.zeros((2, 0)), Estimator()
        self._log_rate_shift, self.rate = np.zeros_like(self.candidates.prior), self.candidates.prior
        if len(evidence):
            rank_by_weight = np.argsort(-evidence["found"] - evidence["expected"], kind="stable")
            self.add_evidence(evidence[np.sort(rank_by_weight[: self._capacity * 2 // 3])])


def _space_indices(start: int, length: int, count: int) -> Array:
    """Return `count` evenly spaced indices from the range [`start`, `start` + `length`)."""
    return np.asarray(start + (np.arange(count) + 0.5) * length / max(count, 1), int)


def _compute_pseudo_labels(
    mean: Array, covariance: Array, observed_counts: Array, expected_counts: Array
) -> tuple[Array, Array]:
    """Return Gaussian labels and noise variances that approximate Poisson counts (Laplace's method).

    `mean` and `covariance` are those of the rows' log rate shifts. Damped Newton steps find the mode.
    """
    expected_counts = expected_counts + _EXPOSURE_PER_DETECTION * observed_counts * np.exp(-mean)
    mode = mean
    for _ in range(_MAX_NEWTON_STEPS):
        noise_variances = np.clip(np.exp(-mode) / expected_counts, *_NOISE_VARIANCE_RANGE)
        labels = mode + (observed_counts - expected_counts * np.exp(mode)) * noise_variances
        weights = np.linalg.solve(covariance + np.diag(noise_variances), labels - mean)
        step = mean + covariance @ weights - mode
        step_length = abs(step).max(initial=0)
        if step_length < _NEWTON_TOLERANCE:
            break
        mode = mode + step / max(step_length, 1)
    return labels, noise_variances
