"""Visual Search by Linear Estimation (Avraham and Lindenbaum, section 5), over plain arrays."""

from collections.abc import Callable, Iterator

import numpy as np
from numpy.typing import ArrayLike

from activesearch.geometry import Array
from activesearch.search.covariance import compute_exponential_correlation, compute_median_distance
from activesearch.search.estimator import Estimator
from activesearch.search.points import as_labels, as_points


class VSLE:
    """Estimates each candidate's label from the labels known so far.

    The covariance of two labels is s_i s_j exp(-d_ij / scale), where s² = μ(1 − μ) for a prior mean μ.
    With n candidates and m labels, memory and the cost of an update are O(nm); with `neighbours`, O(n).

    Args:
        features: n × d, one row per candidate.
        prior: μ, for all candidates or for each.
        scale: the distance at which correlation falls to 1/e; by default, the median distance.
        noise: the variance of a label's error, as a fraction of s². The default is only enough to keep
            duplicate candidates from making the covariance singular.
        models: features of example targets, which enter as candidates with label 1 (section 5.6).
        neighbours: estimate each candidate from only this many of its nearest labels (section 5.5, note 3).
    """

    def __init__(
        self,
        features: ArrayLike,
        prior: ArrayLike = 0.1,
        *,
        scale: float | None = None,
        noise: float = 1e-6,
        models: ArrayLike | None = None,
        neighbours: int | None = None,
    ) -> None:
        self.features = as_points(features)
        means = np.asarray(prior, float)
        if means.shape not in ((), (len(self.features),)):
            raise ValueError(f"prior must be a scalar or of shape ({len(self.features)},), not {means.shape}")
        is_valid = (means > 0) & (means < 1)
        if not is_valid.all():
            raise ValueError(f"prior must lie strictly between 0 and 1, not {means[~is_valid][0]:g}")
        self.prior = np.broadcast_to(means, len(self.features))
        self.scale = compute_median_distance(self.features) if scale is None else scale
        for name, value in (("scale", self.scale), ("noise", noise), ("neighbours", neighbours)):
            if value is not None and not value > 0:
                raise ValueError(f"{name} must be positive, not {value}")
        self.is_unlabelled = np.ones(len(self.features), bool)
        self._solver = (
            _ExactSolver(self.features, self.scale, noise)
            if neighbours is None
            else _NearestNeighbourSolver(self.features, self.scale, noise, neighbours)
        )
        if models is not None and np.size(models):
            rows = as_points(np.atleast_2d(np.asarray(models)))
            if rows.shape[1] != self.features.shape[1]:
                raise ValueError(f"models must have {self.features.shape[1]} features, not {rows.shape[1]}")
            self._solver.add(rows, _standardise_labels(np.ones(len(rows)), means.mean()))

    def update(self, candidates: ArrayLike, labels: ArrayLike) -> None:
        """Apply the `labels` (1 for a target, else 0) of `candidates`, which is one index or several."""
        indices = np.atleast_1d(candidates)
        target_flags = as_labels(np.atleast_1d(labels), len(indices))
        if len(indices):
            self._solver.add(self.features[indices], _standardise_labels(target_flags, self.prior[indices]))
            self.is_unlabelled[indices] = False

    def estimates(self) -> Array:
        """Return each candidate's estimated label. The estimate is linear, so it may lie outside [0, 1]."""
        return np.asarray(self.prior + np.sqrt(self.prior * (1 - self.prior)) * self._solver.compute_shift())

    def best(self) -> int | None:
        """Return the unlabelled candidate with the highest estimate, or None if all are labelled."""
        if not self.is_unlabelled.any():
            return None
        return int(np.where(self.is_unlabelled, self.estimates(), -np.inf).argmax())

    def run(self, oracle: Callable[[int], object], first: int | None = None) -> Iterator[tuple[int, bool]]:
        """Query `oracle` about the best candidate repeatedly, and yield each (index, label)."""
        candidate = self.best() if first is None else first
        while candidate is not None:
            is_target = bool(oracle(candidate))
            self.update(candidate, is_target)
            yield candidate, is_target
            candidate = self.best()


def _standardise_labels(labels: Array, prior: Array) -> Array:
    return np.asarray((labels - prior) / np.sqrt(prior * (1 - prior)))


class _ExactSolver:
    """Uses every label in every estimate."""

    def __init__(self, features: Array, scale: float, noise: float) -> None:
        self._features, self._scale, self._noise = features, scale, noise
        self._estimator = Estimator()
        self._labelled = features[:0]
        self._correlation = np.empty((0, len(features)))

    def add(self, rows: Array, residuals: Array) -> None:
        old_count, new_count = len(self._labelled), len(self._labelled) + len(rows)
        cross_correlation = compute_exponential_correlation(self._labelled, rows, self._scale)
        row_correlation = compute_exponential_correlation(rows, rows, self._scale)
        self._estimator.add(cross_correlation, row_correlation + self._noise * np.eye(len(rows)), residuals)
        self._labelled = np.vstack([self._labelled, rows])
        if new_count > len(self._correlation):
            grown = np.empty((new_count + new_count // 2, len(self._features)))
            grown[:old_count] = self._correlation[:old_count]
            self._correlation = grown
        self._correlation[old_count:new_count] = compute_exponential_correlation(
            rows, self._features, self._scale
        )

    def compute_shift(self) -> Array:
        return np.asarray(self._estimator.compute_weights() @ self._correlation[: len(self._labelled)])


class _NearestNeighbourSolver:
    """Keeps a k × k system per candidate, and solves it again only when a nearer label arrives."""

    def __init__(self, features: Array, scale: float, noise: float, neighbours: int) -> None:
        self._features, self._scale, self._noise, self._neighbour_count = features, scale, noise, neighbours
        count = len(features)
        self._labelled = features[:0]
        self._residuals = np.zeros(0)
        self._neighbour_indices = np.zeros((count, 0), int)
        self._candidate_correlation = np.zeros((count, 0))
        self._neighbour_correlation = np.zeros((count, 0, 0))
        self._shift = np.zeros(count)

    def add(self, rows: Array, residuals: Array) -> None:
        for row, residual in zip(rows[:, None], residuals, strict=True):
            if len(self._labelled) < self._neighbour_count:
                self._neighbour_indices = np.pad(self._neighbour_indices, ((0, 0), (0, 1)))
                self._candidate_correlation = np.pad(
                    self._candidate_correlation, ((0, 0), (0, 1)), constant_values=-1
                )
                self._neighbour_correlation = np.pad(self._neighbour_correlation, ((0, 0), (0, 1), (0, 1)))
            self._labelled = np.vstack([self._labelled, row])
            self._residuals = np.append(self._residuals, residual)
            correlation = compute_exponential_correlation(row, self._features, self._scale)[0]
            changed = np.flatnonzero(correlation > self._candidate_correlation.min(axis=1))
            # The new label replaces the least correlated neighbour.
            slots = self._candidate_correlation[changed].argmin(axis=1)
            self._neighbour_indices[changed, slots] = len(self._labelled) - 1
            self._candidate_correlation[changed, slots] = correlation[changed]
            label_correlation = compute_exponential_correlation(row, self._labelled, self._scale)[0]
            label_correlation[-1] += self._noise
            indices = self._neighbour_indices[changed]
            self._neighbour_correlation[changed, slots] = label_correlation[indices]
            self._neighbour_correlation[changed, :, slots] = label_correlation[indices]
            neighbour_residuals = self._residuals[indices, None]
            weights = np.linalg.solve(self._neighbour_correlation[changed], neighbour_residuals)[..., 0]
            self._shift[changed] = (weights * self._candidate_correlation[changed]).sum(axis=1)

    def compute_shift(self) -> Array:
        return self._shift
