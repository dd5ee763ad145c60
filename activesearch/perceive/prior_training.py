"""Fits the weights of the prior, a ridge-penalized log-linear model of target position and size."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.optimize import minimize
from scipy.special import logsumexp

from activesearch.errors import InputError
from activesearch.geometry import Array
from activesearch.perceive.prior_model import COMPONENT_COUNT, build_weight_basis

BACKGROUND_SAMPLE_COUNT = 1000
"""The number of (cell, size) samples that approximate the integral of the rate over one frame."""
CROWD_EXPONENT = 0.8
"""Each of the n targets of one label in one frame has weight n ** -CROWD_EXPONENT: they are correlated."""
_COLUMN_PENALTY_FACTORS = np.array([1, 3, 9] + [2] * COMPONENT_COUNT)
"""The ridge penalty of each column of the weights, as a multiple of the cue's own penalty."""
_MIN_STANDARD_DEVIATION = 1e-4
"""A cue that varies less is treated as constant, and is not standardized."""
_MAX_ITERATIONS = 40


@dataclass(frozen=True)
class TrainingSample:
    """The cues of one frame: a row per target, followed by `BACKGROUND_SAMPLE_COUNT` background rows."""

    camera: str
    labels: Sequence[str]
    """The label of each target."""
    cues: Array
    size_ranks: Array
    """Per row, its size on the scale of `RawFeatures.size_ranks`."""
    log_areas: Array
    """Per background row, the log of the fraction of the frame that it represents."""
    ridge_penalties: Array
    """Per cue."""


def fit_prior_weights(samples: Sequence[TrainingSample]) -> Array:
    """Return the weights, shaped (cues, basis columns), that maximize the targets' penalized likelihood.

    The likelihood of a target is its rate divided by the total rate of its frame.
    """
    samples = [sample for sample in samples if sample.labels]
    if not samples:
        raise InputError("no labelled target is small enough to need a zoom, so there is nothing to fit")
    weights_by_frame = _compute_target_weights(samples)
    frame_weights = np.array([weights.sum() for weights in weights_by_frame], np.float32)
    target_weights = np.concatenate(weights_by_frame)
    components = _assign_components([label for sample in samples for label in sample.labels], target_weights)

    target_rows, background_rows = slice(-BACKGROUND_SAMPLE_COUNT), slice(-BACKGROUND_SAMPLE_COUNT, None)
    background_cues = np.concatenate([sample.cues[background_rows] for sample in samples])
    cue_means, cue_scales = _compute_standardization(background_cues)
    background_cues -= cue_means
    background_basis = build_weight_basis(
        np.concatenate([sample.size_ranks[background_rows] for sample in samples])
    )
    log_areas = np.stack([sample.log_areas for sample in samples]).astype(np.float32)[..., None]

    target_cues = np.concatenate([sample.cues[target_rows] for sample in samples]) - cue_means
    target_basis = build_weight_basis(np.concatenate([sample.size_ranks[target_rows] for sample in samples]))
    component_basis = target_basis[np.arange(len(components)), :, components]
    observed_statistics = target_cues.T @ (component_basis * target_weights[:, None])

    # The optimizer's parameters are scaled so that the ridge penalty is their sum of squares.
    penalties = samples[0].ridge_penalties[:, None] * _COLUMN_PENALTY_FACTORS
    parameter_scales = 1 / (cue_scales[:, None] * np.sqrt(penalties))

    def compute_loss_and_gradient(parameters: Array) -> tuple[float, Array]:
        weights = (parameters.reshape(parameter_scales.shape) * parameter_scales).astype(np.float32)
        log_rates = np.einsum("nc,nck->nk", background_cues @ weights, background_basis)
        logits = log_rates.reshape(len(samples), BACKGROUND_SAMPLE_COUNT, COMPONENT_COUNT) + log_areas
        log_totals = logsumexp(logits, axis=(1, 2), keepdims=True)
        probabilities = (np.exp(logits - log_totals) * frame_weights[:, None, None]).reshape(
            -1, COMPONENT_COUNT
        )
        expected_statistics = background_cues.T @ np.einsum("nk,nck->nc", probabilities, background_basis)
        loss = (
            frame_weights @ log_totals.ravel()
            - (observed_statistics * weights).sum()
            + parameters @ parameters
        )
        gradient = ((expected_statistics - observed_statistics) * parameter_scales).ravel() + 2 * parameters
        return float(loss), gradient

    solution = minimize(
        compute_loss_and_gradient,
        np.zeros(parameter_scales.size),
        jac=True,
        method="L-BFGS-B",
        options={"maxiter": _MAX_ITERATIONS},
    )
    weights = solution.x.reshape(parameter_scales.shape) * parameter_scales
    # Undo the centring by folding the means into the weights of the constant cue.
    is_constant_cue = (background_cues[:: BACKGROUND_SAMPLE_COUNT // 7] == 1).all(axis=0)
    weights[np.flatnonzero(is_constant_cue)[0]] -= cue_means @ weights
    return np.asarray(weights)


def _compute_standardization(cues: Array) -> Array:
    """Return the mean and standard deviation of each cue, shaped (2, cues). A constant cue gets 0 and 1."""
    deviations = cues.std(axis=0)
    is_varying = deviations > _MIN_STANDARD_DEVIATION
    return np.where(is_varying, [cues.mean(axis=0), deviations], [[0], [1]]).astype(np.float32)


def _assign_components(labels: Sequence[str], target_weights: Array) -> Array:
    """Return each target's mixture component: its label's rank by weight. Rare labels share the last one."""
    _, label_indices = np.unique(labels, return_inverse=True)
    labels_by_weight = np.argsort(-np.bincount(label_indices, target_weights))
    return np.asarray(np.minimum(np.argsort(labels_by_weight)[label_indices], COMPONENT_COUNT - 1))


def _compute_target_weights(samples: Sequence[TrainingSample]) -> list[Array]:
    """Return each frame's target weights. They sum to 1, and a camera's total is damped by a square root."""
    raw_weights = []
    camera_totals: dict[str, float] = defaultdict(float)
    for sample in samples:
        label_counts = Counter(sample.labels)
        raw_weights.append(np.array([label_counts[label] ** -CROWD_EXPONENT for label in sample.labels]))
        camera_totals[sample.camera] += raw_weights[-1].sum()
    normalizer = sum(np.sqrt(total) for total in camera_totals.values())
    return [
        weights / np.sqrt(camera_totals[sample.camera]) / normalizer
        for sample, weights in zip(samples, raw_weights, strict=True)
    ]
