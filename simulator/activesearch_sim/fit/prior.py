"""Samples the prior's training data from a labelled image."""

import numpy as np
from scipy.special import softmax

from activesearch.perceive.prior_model import RawFeatures
from activesearch.perceive.prior_training import BACKGROUND_SAMPLE_COUNT, TrainingSample
from activesearch.perceive.saliency import CORNER
from activesearch_sim.labels import AnnotatedImage

_MAX_LOG_SIZE_ERROR = 0.18
"""A target is used only if its size is this close to one of `RawFeatures.sizes`."""
_IMPORTANCE_SIZE_INDEX = 2
"""The size whose corner response weights the background samples."""


def build_training_sample(
    annotations: AnnotatedImage, camera: str, raw_features: RawFeatures, frame_width: int
) -> TrainingSample:
    """Return the cues at the targets and the background of a wide frame that is `frame_width` px wide."""
    row_count, column_count, size_count = raw_features.scale_dependent.shape[:3]
    boxes = annotations.boxes[~annotations.is_crowd]
    labels = np.array(annotations.labels)[~annotations.is_crowd]
    sizes_px = boxes[:, 2:].max(axis=1, initial=1e-9) * frame_width / annotations.width
    log_size_errors = abs(np.log(sizes_px[:, None] / raw_features.sizes))
    centres = (boxes[:, :2] + boxes[:, 2:] / 2) / (annotations.width, annotations.height)
    is_inside = ((centres >= 0) & (centres < 1)).all(axis=1)
    is_usable = (log_size_errors.min(axis=1) < _MAX_LOG_SIZE_ERROR) & is_inside
    target_columns, target_rows = (centres[is_usable] * (column_count, row_count)).astype(int).T
    target_size_indices = log_size_errors[is_usable].argmin(axis=1)

    # Importance sampling: textured cells hold most of the rate, so they are sampled more often.
    corner_responses = raw_features.scale_dependent[:, :, _IMPORTANCE_SIZE_INDEX, CORNER]
    probabilities = softmax(corner_responses.ravel().astype(float).clip(-2, 2))
    quantiles = (np.arange(BACKGROUND_SAMPLE_COUNT) + 0.5) / BACKGROUND_SAMPLE_COUNT
    background_cells = np.searchsorted(probabilities.cumsum(), quantiles)
    background_size_indices = np.random.default_rng(0).integers(size_count, size=BACKGROUND_SAMPLE_COUNT)
    log_areas = -np.log(probabilities[background_cells] * BACKGROUND_SAMPLE_COUNT * len(probabilities))

    size_indices = np.concatenate([target_size_indices, background_size_indices])
    rows, columns = np.concatenate(
        [[target_rows, target_columns], np.divmod(background_cells, column_count)], axis=1
    )
    cues = np.hstack(
        [
            raw_features.scale_dependent[rows, columns, size_indices],
            raw_features.scale_independent[rows, columns],
        ]
    )
    return TrainingSample(
        camera=camera,
        labels=labels[is_usable].tolist(),
        cues=cues,
        size_ranks=raw_features.size_ranks[size_indices],
        log_areas=log_areas,
        ridge_penalties=raw_features.ridge_penalties,
    )
