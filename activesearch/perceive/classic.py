"""The `classic` extractor, which needs no model: saliency, scene layout, ObViS filters and histograms."""

import math
from functools import cached_property
from pathlib import Path

import numpy as np

from activesearch.geometry import Array, Image
from activesearch.perceive import appearance, layout, saliency
from activesearch.perceive.cells import (
    CELL_PX,
    CELLS_PER_LONG_SIDE,
    get_cell_counts,
    resize,
    resize_to_cells,
    standardise,
)
from activesearch.perceive.extractor import FeatureMaps
from activesearch.perceive.prior_model import PriorModel, RawFeatures
from activesearch.search.kernel import Kernel

SIZES = 2 ** np.arange(1.5, 6, 0.5)
"""The standard target sizes in pixels at the standard resolution, half an octave apart."""
_SIZES_PER_OCTAVE = 2
_SIZE_INDEX_MEAN, _SIZE_INDEX_STD = 4, 2.6
"""The mean and standard deviation of the indices of `SIZES`."""
_RIDGE_PENALTY = 0.03
_OBJECT_CUES = [saliency.BRIGHT, saliency.DARK, saliency.BLOB, saliency.CORNER]


class Classic:
    """An `Extractor`. `fitted` is a file from `activesearch-sim fit`, or its parsed contents.

    By default, the file bundled in `fits/` is used.
    """

    name = "classic"

    def __init__(self, fitted: Path | PriorModel | None = None) -> None:
        self._model_source = fitted or Path(__file__).with_name("fits") / f"{self.name}.json"

    @cached_property
    def prior_model(self) -> PriorModel:
        if isinstance(self._model_source, PriorModel):
            return self._model_source
        return PriorModel.load(self._model_source, self.name)

    @property
    def length_scales(self) -> Array:
        return self.prior_model.length_scales

    @property
    def kernel(self) -> Kernel:
        return self.prior_model.kernel

    def extract_features(self, image: Image) -> FeatureMaps:
        return self.prior_model.apply(self.compute_raw_features(image))

    def compute_raw_features(self, image: Image) -> RawFeatures:
        """Return the cues and feature groups of `image`, which do not depend on the prior model.

        An image with at least √2 times the standard resolution is measured at two smaller sizes as well.
        """
        cell_counts = get_cell_counts(image)
        resolution_ratio = max(image.shape[:2]) / (CELLS_PER_LONG_SIDE * CELL_PX)
        channels = saliency.to_log_opponent(resize_to_cells(image, CELL_PX))
        standard_cues = [saliency.compute_cues(channels, size, cell_counts) for size in SIZES]
        fine_sizes, fine_cues = SIZES[:0], []
        if resolution_ratio >= math.sqrt(2):
            fine_sizes = SIZES[:_SIZES_PER_OCTAVE] / 2
            fine_channels = saliency.to_log_opponent(resize_to_cells(image, 2 * CELL_PX))
            fine_cues = [saliency.compute_cues(fine_channels, 2 * size, cell_counts) for size in fine_sizes]

        cues = standardise(np.stack(fine_cues + standard_cues, axis=2))
        standard_indices = np.maximum(np.arange(cues.shape[2]) - len(fine_sizes), 0)
        size_ranks = ((standard_indices - _SIZE_INDEX_MEAN) / _SIZE_INDEX_STD).astype(np.float32)
        scale_dependent = _append_scale_context(cues, size_ranks)

        colours = resize(channels, cell_counts)
        layout_cues = layout.compute_cues(colours, np.stack(standard_cues, axis=2))
        scale_independent = np.dstack([np.ones(cell_counts[::-1], np.float32), layout_cues])

        cues = cues[:, :, len(fine_sizes) :]
        feature_groups = {
            "colour": colours - colours.mean(axis=(0, 1)),
            "layout": scale_independent[..., 1 : 1 + layout.LOCAL_CUE_COUNT],
            "histograms": appearance.compute_colour_histograms(image),
            "obvis": standardise(appearance.compute_obvis_energies(image)),
            "blobs": cues[:, :, 1:6:2, : saliency.BLOB + 1].reshape(*cues.shape[:2], -1),
            "clutter": cues[:, :, 1:5:3, saliency.CLUTTER :: 2].reshape(*cues.shape[:2], -1),
        }
        cue_count = scale_dependent.shape[-1] + scale_independent.shape[-1]
        return RawFeatures(
            sizes=np.concatenate([fine_sizes, SIZES]) * resolution_ratio,
            size_ranks=size_ranks,
            scale_dependent=scale_dependent,
            scale_independent=scale_independent,
            ridge_penalties=np.full(cue_count, _RIDGE_PENALTY),
            feature_groups=feature_groups,
        )


def _append_scale_context(cues: Array, size_ranks: Array) -> Array:
    """Append to each size's cues its rank, and the object cues of the octaves below and above.

    An object's response peaks at its own size, which a linear model can detect from these differences.
    """
    size_indices = np.arange(len(size_ranks))
    adjacent_octaves = [
        cues[..., _OBJECT_CUES][:, :, np.clip(size_indices + offset, 0, size_indices[-1])]
        for offset in (-_SIZES_PER_OCTAVE, _SIZES_PER_OCTAVE)
    ]
    rank_cue = np.broadcast_to(size_ranks[:, None], (*cues.shape[:3], 1))
    return np.concatenate([cues, *adjacent_octaves, rank_cue], axis=3)
