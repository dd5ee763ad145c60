"""Fits the kernel's variances and length scales, so that past results best predict the remaining targets."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import astuple

import numpy as np
from scipy.linalg import cholesky, solve_triangular

from activesearch.geometry import Array
from activesearch.perceive.prior_model import PriorModel
from activesearch.planning.belief import MAX_LOG_RATE_SHIFT
from activesearch.planning.feature_grid import UNIFORM_PRIOR_FRACTION
from activesearch.search.kernel import CandidateFeatures, Kernel
from activesearch_sim.fit.rollouts import Rollout

RIDGE_PENALTY = 0.01
"""The cost of scaling one parameter by a factor of e, in nats per target."""
_ITERATION_COUNT = 4
_FINITE_DIFFERENCE_STEP = 0.02
_MAX_LOG_STEP = 0.7
_LINE_SEARCH_FACTORS = 0.5, 1, 2


def compute_log_likelihood(rollout: Rollout, model: PriorModel) -> float:
    """Return the mean, over looks and undetected targets, of the log of the normalized rate at the target."""
    kernel, points = model.kernel, rollout.query_points
    evidence = rollout.evidence[: rollout.evidence_counts[-1]]
    evidence_count = len(evidence)
    all_rows = np.concatenate([evidence, points])
    features = CandidateFeatures(all_rows["features"], all_rows["pan"], all_rows["tilt"])
    inputs = kernel.compute_inputs(
        features, evidence["features"][0], 1 / model.length_scales, rollout.cell_deg
    )
    size_independent, size_dependent = kernel.compute_covariance_terms(inputs[:evidence_count], inputs)
    size_correlation = kernel.compute_size_correlation(evidence["log_size"], all_rows["log_size"])
    covariance = size_independent + size_dependent * size_correlation.astype(np.float32)

    # The leading block of a Cholesky factor is the factor of the leading block, so all looks share a solve.
    labels, noise = rollout.pseudo_labels[:, :evidence_count]
    factor = cholesky(covariance[:, :evidence_count] + np.diag(noise), lower=True, check_finite=False)
    inverse_factor = solve_triangular(factor, np.eye(evidence_count), lower=True, check_finite=False)
    is_available = np.arange(evidence_count) < rollout.evidence_counts[:, None]
    weights = (is_available * (inverse_factor @ labels)) @ inverse_factor
    log_rate_shifts = weights.astype(np.float32) @ covariance[:, evidence_count:]
    rates = np.exp(np.clip(log_rate_shifts, -MAX_LOG_RATE_SHIFT, MAX_LOG_RATE_SHIFT))
    rates /= (rates * rollout.undetected_probability) @ points["expected"][:, None]
    target_rates = rates[:, : rollout.is_undetected.shape[1]]
    return float(np.log(target_rates + UNIFORM_PRIOR_FRACTION)[rollout.is_undetected].mean())


def fit_kernel(rollouts: Sequence[Rollout], initial_model: PriorModel) -> PriorModel:
    """Return `initial_model` with the kernel and length scales that maximize the penalized log likelihood.

    It takes Newton steps in the log of each parameter. The Hessian is approximated by the outer product of
    the per-rollout gradients.
    """
    rollouts = [rollout for rollout in rollouts if len(rollout.evidence_counts)]
    if not rollouts:
        return initial_model
    counts_by_camera = Counter(rollout.camera for rollout in rollouts)
    weights = np.array([counts_by_camera[rollout.camera] ** -0.5 for rollout in rollouts])
    weights /= weights.sum()
    initial_parameters = np.array([*astuple(initial_model.kernel), *initial_model.widths.values()])
    length_scale_count = len(initial_model.widths)

    def build_model(log_factors: Array) -> PriorModel:
        parameters = [float(f"{value:.4g}") for value in initial_parameters * np.exp(log_factors)]
        kernel = Kernel(*parameters[:-length_scale_count])
        length_scales = dict(zip(initial_model.widths, parameters[-length_scale_count:], strict=True))
        return PriorModel(**dict(initial_model) | {"kernel": kernel, "widths": length_scales})

    def compute_scores(log_factors: Array) -> Array:
        model = build_model(log_factors)
        return np.array([compute_log_likelihood(rollout, model) for rollout in rollouts])

    def compute_objective(candidate: tuple[Array, Array]) -> float:
        scores, log_factors = candidate
        return float(weights @ scores - RIDGE_PENALTY * log_factors @ log_factors)

    identity = np.eye(len(initial_parameters))
    log_factors = np.zeros(len(initial_parameters))
    scores = compute_scores(log_factors)
    for _ in range(_ITERATION_COUNT):
        differences = [
            compute_scores(log_factors + _FINITE_DIFFERENCE_STEP * axis) - scores for axis in identity
        ]
        gradients = np.array(differences) / _FINITE_DIFFERENCE_STEP
        hessian = (gradients * weights) @ gradients.T + 2 * RIDGE_PENALTY * identity
        step = np.linalg.solve(hessian, gradients @ weights - 2 * RIDGE_PENALTY * log_factors)
        step /= max(abs(step).max() / _MAX_LOG_STEP, 1)
        trial_points = [log_factors + factor * step for factor in _LINE_SEARCH_FACTORS]
        candidates = [(scores, log_factors), *((compute_scores(point), point) for point in trial_points)]
        scores, log_factors = max(candidates, key=compute_objective)
    return build_model(log_factors)
