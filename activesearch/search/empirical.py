"""The covariance of labels against feature distance, from labelled scenes (Avraham and Lindenbaum, 6.2)."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy.optimize import minimize_scalar
from scipy.spatial.distance import pdist

from activesearch.geometry import Array
from activesearch.search.points import as_labels, as_points


@dataclass(frozen=True)
class Covariance:
    """An estimate for each interval of distance, and a fit, `amplitude` × exp(−d / `scale`)."""

    distances: Array
    """The mean distance of each interval's pairs."""
    values: Array
    """The covariance estimate of each interval."""
    pairs: Array
    """The number of pairs in each interval."""
    mean: float
    """μ, the fraction of the candidates that are targets."""
    amplitude: float
    scale: float

    def fitted(self, distances: ArrayLike) -> Array:
        """Evaluate the fitted curve at `distances`."""
        return np.asarray(self.amplitude * np.exp(np.divide(distances, -self.scale)))


def estimate_covariance(scenes: Iterable[tuple[ArrayLike, ArrayLike]], intervals: int = 6) -> Covariance:
    """Estimate the covariance in each distance interval, as the fraction of target-target pairs minus μ².

    A scene is (features, labels), and pairs are taken within a scene. Intervals contain equal numbers of
    target-target pairs, so the result has fewer than `intervals` if those pairs are few or tied.
    """
    if intervals < 2:
        raise ValueError(f"intervals must be at least 2, not {intervals}")
    tasks = [(points := as_points(features), as_labels(labels, len(points))) for features, labels in scenes]
    target_distances = np.sort(np.concatenate([[], *(pdist(points[targets]) for points, targets in tasks)]))
    if not target_distances.size:
        raise ValueError("at least one of `scenes` must contain two targets")
    # An interval ends at its last target-target pair, so a final interval takes all longer distances.
    parts = np.array_split(target_distances, min(intervals - 1, len(target_distances)))
    edges = np.unique([part[-1] for part in parts])
    target_pair_counts = np.bincount(np.searchsorted(edges, target_distances), minlength=len(edges) + 1)
    pair_counts, distance_sums = np.zeros(len(target_pair_counts), int), np.zeros(len(target_pair_counts))
    for points, _ in tasks:
        pair_distances = pdist(points)
        interval = np.searchsorted(edges, pair_distances)
        pair_counts += np.bincount(interval, minlength=len(target_pair_counts))
        distance_sums += np.bincount(interval, pair_distances, minlength=len(target_pair_counts))
    mean = float(np.concatenate([targets for _, targets in tasks]).mean())
    is_used = pair_counts > 0
    distances = distance_sums[is_used] / pair_counts[is_used]
    values = target_pair_counts[is_used] / pair_counts[is_used] - mean**2
    return Covariance(distances, values, pair_counts[is_used], mean, *_fit_exponential(distances, values))


def _fit_exponential(distances: Array, values: Array) -> tuple[float, float]:
    """Return the least-squares (amplitude, scale). The amplitude has a closed form for each scale."""
    max_distance = float(distances.max()) or 1.0

    def fit_amplitude(log_scale: float) -> tuple[float, float]:
        """Return the optimal amplitude and the sum of squared residuals."""
        curve = np.exp(-distances / max_distance / np.exp(log_scale))
        amplitude = float(curve @ values / (curve @ curve))
        return amplitude, float(np.sum((amplitude * curve - values) ** 2))

    def compute_loss(log_scale: float) -> float:
        return fit_amplitude(log_scale)[1]

    coarse = min(np.linspace(-5, 5, 41), key=compute_loss)
    log_scale = minimize_scalar(compute_loss, bounds=(coarse - 0.25, coarse + 0.25), method="bounded").x
    return fit_amplitude(log_scale)[0], max_distance * float(np.exp(log_scale))
