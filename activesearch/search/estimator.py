"""VSLE's linear estimator, updated incrementally as labels arrive."""

import numpy as np
from scipy.linalg import lapack

from activesearch.geometry import Array


class Estimator:
    """Solves R a = l − E[l] for the covariance R of the labels so far (Avraham and Lindenbaum, 5.4).

    The estimate for any candidate is then E[l_k] + r·a, where r holds its covariance with each label.
    R is kept as a Cholesky factor that grows by a block at a time, so with m labels an update is O(m²).
    """

    def __init__(self) -> None:
        self._factor = np.zeros((0, 0), order="F")
        self._whitened = np.zeros(0)

    def __len__(self) -> int:
        return len(self._whitened)

    def predict(self, cross_covariance: Array, covariance: Array) -> tuple[Array, Array]:
        """Return the posterior mean shift and posterior covariance of k unlabelled candidates.

        `cross_covariance` (m × k) is their covariance with the m labels, and `covariance` (k × k) is their
        prior covariance.
        """
        solved = self._solve(cross_covariance)
        return solved.T @ self._whitened, covariance - solved.T @ solved

    def add(self, cross_covariance: Array, covariance: Array, residuals: Array) -> None:
        """Add k labels, given as `residuals` from their prior means.

        The other arguments are as in `predict`. `covariance` must include the label noise, or duplicate
        candidates make it singular.
        """
        old_count, new_count = len(self), len(self) + len(residuals)
        solved = self._solve(cross_covariance)
        new_block = np.linalg.cholesky(covariance - solved.T @ solved)
        if new_count > len(self._factor):
            padding = new_count - old_count + new_count // 2
            self._factor = np.asfortranarray(np.pad(self._factor[:old_count, :old_count], (0, padding)))
        self._factor[old_count:new_count, :old_count] = solved.T
        self._factor[old_count:new_count, old_count:new_count] = new_block
        whitened = np.linalg.solve(new_block, residuals - solved.T @ self._whitened)
        self._whitened = np.concatenate([self._whitened, whitened])

    def compute_weights(self) -> Array:
        """Return the vector a."""
        return self._solve(self._whitened, transpose=True)

    def _solve(self, right_hand_side: Array, transpose: bool = False) -> Array:
        if not len(self):
            return np.asarray(right_hand_side, float)
        # LAPACK reads the factor in place, including its unused rows; solve_triangular would copy it.
        solved, _ = lapack.dtrtrs(
            self._factor[:, : len(self)], right_hand_side, lower=1, trans=int(transpose)
        )
        return np.asarray(solved)
