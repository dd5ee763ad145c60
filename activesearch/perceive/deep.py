"""The `deep` extractor: the classic features plus DINOv2 patch tokens."""

from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np

from activesearch.geometry import Array, Image
from activesearch.models.dinov2 import PATCH_SIZE_PX, Dinov2
from activesearch.perceive.cells import blur, get_cell_counts, standardise
from activesearch.perceive.classic import Classic
from activesearch.perceive.prior_model import PriorModel, RawFeatures

_TOKEN_RIDGE_PENALTY = 0.3
_CONTRAST_RIDGE_PENALTY = 0.03
_PROJECTED_DIMENSIONS = 48
"""The kernel sees each token summed into this many dimensions, which preserves distances at 1/8 the cost."""
_DISTANCE_EPSILON = np.float32(0.02)


class Deep(Classic):
    """An `Extractor` that also runs DINOv2, on the frame resized so that each cell is one patch."""

    name = "deep"

    def __init__(self, fitted: Path | PriorModel | None = None) -> None:
        super().__init__(fitted)
        self._model = Dinov2()

    def compute_raw_features(self, image: Image) -> RawFeatures:
        classic = super().compute_raw_features(image)
        column_count, row_count = get_cell_counts(image)
        input_size = column_count * PATCH_SIZE_PX, row_count * PATCH_SIZE_PX
        interpolation = cv2.INTER_AREA if image.shape[1] > input_size[0] else cv2.INTER_CUBIC
        tokens = self._model.compute_patch_features(
            cv2.resize(image, input_size, interpolation=interpolation)
        )
        patch_contrast = _compute_patch_contrast(tokens)
        projected_tokens = tokens.reshape(row_count, column_count, _PROJECTED_DIMENSIONS, -1).sum(axis=3)
        ridge_penalties = [
            classic.ridge_penalties,
            np.full(patch_contrast.shape[2], _CONTRAST_RIDGE_PENALTY),
            np.full(tokens.shape[2], _TOKEN_RIDGE_PENALTY),
        ]
        return replace(
            classic,
            scale_independent=np.dstack([classic.scale_independent, patch_contrast, tokens]),
            ridge_penalties=np.concatenate(ridge_penalties),
            feature_groups=classic.feature_groups | {"patches": projected_tokens},
        )


def _compute_patch_contrast(tokens: Array) -> Array:
    """Return the standardised log distances of each token from its neighbourhood, row and frame means."""
    centre, surround = (np.dstack([blur(part, sigma) for part in np.dsplit(tokens, 4)]) for sigma in (1, 3))
    row_mean, frame_mean = tokens.mean(axis=1, keepdims=True), tokens.mean(axis=(0, 1))
    pairs = (tokens, centre), (tokens, surround), (centre, surround), (tokens, row_mean), (tokens, frame_mean)
    log_distances = np.log(np.dstack([np.square(a - b).mean(axis=2) for a, b in pairs]) + _DISTANCE_EPSILON)
    return standardise(np.dstack([log_distances, blur(log_distances, 2)]))
