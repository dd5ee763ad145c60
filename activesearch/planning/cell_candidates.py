"""The grid's cells as search candidates: their prior, and their covariance with evidence."""

import numpy as np
from numpy.typing import ArrayLike

from activesearch.geometry import Array
from activesearch.search.kernel import CandidateFeatures, Kernel, KernelInputs

_STD_EPSILON = 0.02


class CellCandidates:
    """Every cell at every size. `prior` is shaped (sizes, cells), and `cell_deg` is the side of a cell.

    Evidence is a structured array. Each row records how many targets were `found` around a direction and size
    where the prior `expected` some number. A row has its own `features`, so it outlives its wide frame.
    The field names are stored in `memory.npz`.
    """

    def __init__(
        self,
        candidate_features: CandidateFeatures,
        prior: Array,
        log_sizes: Array,
        cell_deg: float,
        length_scales: Array,
        kernel: Kernel,
    ) -> None:
        self.candidate_features = candidate_features
        self.prior = prior
        self.log_sizes = log_sizes
        self.cell_deg = cell_deg
        self.kernel = kernel
        # The feature statistics are weighted by the prior, so that an empty sky does not set the scale.
        features = candidate_features.features
        weights = np.sqrt(prior.sum(axis=0))
        weights /= weights.sum()
        self._feature_mean = weights @ features
        self.standard_deviation = np.sqrt(weights @ np.square(features - self._feature_mean)) + _STD_EPSILON
        self._feature_gains = (1 / (self.standard_deviation * length_scales)).astype(np.float32)
        self._cell_inputs = kernel.compute_inputs(
            candidate_features, self._feature_mean, self._feature_gains, cell_deg
        )
        scalar_fields = [(name, float) for name in ("pan", "tilt", "log_size", "found", "expected")]
        self._evidence_dtype = np.dtype([("features", np.float32, features.shape[1:]), *scalar_fields])

    def create_empty_evidence(self, cell_indices: ArrayLike, size_indices: ArrayLike) -> Array:
        """Return one evidence row per cell and size index, with `found` and `expected` set to 0."""
        cells = self.candidate_features[np.asarray(cell_indices, int)]
        rows = np.zeros(len(cells.pan), self._evidence_dtype)
        rows["features"], rows["pan"], rows["tilt"] = cells.features, cells.pan, cells.tilt
        rows["log_size"] = self.log_sizes[np.asarray(size_indices, int)]
        return rows

    def compute_covariance(self, a: Array, b: Array) -> Array:
        """Return the covariance matrix between the evidence rows `a` and `b`."""
        inputs_a = self._compute_inputs(a)
        inputs_b = inputs_a if b is a else self._compute_inputs(b)
        scale_independent, scale_dependent = self.kernel.compute_covariance_terms(inputs_a, inputs_b)
        size_correlation = self.kernel.compute_size_correlation(a["log_size"], b["log_size"])
        return np.asarray(scale_independent + scale_dependent * size_correlation)

    def compute_cell_covariance(self, evidence: Array) -> tuple[Array, Array]:
        """Return the two terms of the covariance between `evidence` and the cells, each (rows, cells).

        The first applies at every size. The second is to be multiplied by `compute_size_correlation`.
        """
        return self.kernel.compute_covariance_terms(self._compute_inputs(evidence), self._cell_inputs)

    def compute_size_correlation(self, evidence: Array) -> Array:
        """Return the size correlation between every size and `evidence`, shaped (sizes, rows)."""
        return self.kernel.compute_size_correlation(self.log_sizes, evidence["log_size"]).astype(np.float32)

    def _compute_inputs(self, evidence: Array) -> KernelInputs:
        candidates = CandidateFeatures(evidence["features"], evidence["pan"], evidence["tilt"])
        return self.kernel.compute_inputs(candidates, self._feature_mean, self._feature_gains, self.cell_deg)
