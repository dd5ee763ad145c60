"""The covariance function of the log target rate between two candidates."""

from dataclasses import dataclass

import numpy as np

from activesearch.geometry import Array
from activesearch.search.covariance import compute_gaussian_correlation

OVERALL_VARIANCE = 1.0
"""The prior variance of the log of the total rate. It does not affect ranking, so it cannot be fitted."""


@dataclass(frozen=True)
class CandidateFeatures:
    """One row per candidate. An exemplar has features but no direction, so its `pan` is NaN."""

    features: Array
    pan: Array
    tilt: Array

    def __getitem__(self, index: Array) -> CandidateFeatures:
        return CandidateFeatures(self.features[index], self.pan[index], self.tilt[index])


@dataclass(frozen=True)
class KernelInputs:
    """Candidates in the units of a kernel, in which a distance of 1 is one length scale."""

    broad_features: Array
    narrow_features: Array
    position: Array
    """The tilt, then two coordinates of the pan on a circle."""
    has_direction: Array
    """1 for a candidate with a direction, and 0 for an exemplar."""

    def __getitem__(self, index: slice) -> KernelInputs:
        return KernelInputs(
            self.broad_features[index],
            self.narrow_features[index],
            self.position[index],
            self.has_direction[index],
        )


@dataclass(frozen=True)
class Kernel:
    """A sum of Gaussian correlations, each with a variance. The field names are keys of fitted files.

        OVERALL_VARIANCE + look·L + twin·T + near·N + S·(size + size_height·H + size_look·L)

    - L is the broad appearance correlation, which includes an object's surroundings.
    - T is the narrow appearance correlation, which is high only for near-identical objects.
    - N is the correlation in direction, with length scales `pan_width` and `tilt_width`.
    - H is the correlation in tilt alone. On level ground, objects of one class at one tilt have one size.
    - S is the correlation in log size, with length scale `size_width`.
    """

    look: float = 3.0
    twin: float = 4.0
    near: float = 0.5
    size: float = 0.5
    size_height: float = 4.0
    size_look: float = 8.0
    pan_width: float = 14.0
    """In cells."""
    tilt_width: float = 2.0
    """In cells."""
    size_width: float = 0.8
    """In the natural log of the size."""

    def compute_inputs(
        self, candidates: CandidateFeatures, feature_mean: Array, feature_gains: Array, cell_deg: float
    ) -> KernelInputs:
        """Subtract `feature_mean` and multiply by `feature_gains`, whose two rows are for L and T.

        Dimensions with a gain of 0 are dropped. Pan is mapped to a circle, so it is continuous at ±180°.
        """
        has_direction = np.isfinite(candidates.pan)
        pan_rad, radius = np.radians(candidates.pan), np.degrees(1) / (cell_deg * self.pan_width)
        scaled_tilt = candidates.tilt / (cell_deg * self.tilt_width)
        position = [scaled_tilt, radius * np.sin(pan_rad), radius * np.cos(pan_rad)]
        centred = candidates.features - feature_mean
        broad_features, narrow_features = (
            (centred[:, gains > 0] * gains[gains > 0]).astype(np.float32) for gains in feature_gains
        )
        return KernelInputs(
            broad_features,
            narrow_features,
            np.where(has_direction, position, 0).T.astype(np.float32),
            has_direction.astype(np.float32),
        )

    def compute_covariance_terms(self, a: KernelInputs, b: KernelInputs) -> tuple[Array, Array]:
        """Return the size-independent covariance between `a` and `b`, and the term that S multiplies."""
        both_have_direction = a.has_direction[:, None] * b.has_direction
        broad = compute_gaussian_correlation(a.broad_features, b.broad_features)
        narrow = compute_gaussian_correlation(a.narrow_features, b.narrow_features)
        tilt = compute_gaussian_correlation(a.position[:, :1], b.position[:, :1])
        direction = compute_gaussian_correlation(a.position, b.position) * both_have_direction
        scale_independent = OVERALL_VARIANCE + self.look * broad + self.twin * narrow + self.near * direction
        scale_dependent = (self.size + self.size_height * tilt + self.size_look * broad) * both_have_direction
        return scale_independent, scale_dependent

    def compute_size_correlation(self, log_sizes_a: Array, log_sizes_b: Array) -> Array:
        """Return the matrix S between two arrays of log sizes."""
        return np.asarray(np.exp(-0.5 * ((log_sizes_a[:, None] - log_sizes_b) / self.size_width) ** 2))
