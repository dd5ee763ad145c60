"""The priors and features of the wide frames, resampled to the pan-tilt grid."""

import math

import cv2
import numpy as np

from activesearch.geometry import Array, Pose
from activesearch.perceive.extractor import FeatureMaps
from activesearch.planning.coverage_map import CoverageMap
from activesearch.search.kernel import CandidateFeatures

UNIFORM_PRIOR_FRACTION = 0.03
"""The fraction of the prior that is uniform, so that every cell is eventually searched."""
_MAX_REMAP_CHANNELS = 64
"""OpenCV limits the channel count of an array."""


class FeatureGrid:
    """Each cell holds the prior and features from the latest wide frame of its sector."""

    def __init__(self, coverage: CoverageMap, dimension_count: int) -> None:
        grid = self._grid = coverage.grid
        self._log_sizes = coverage.log_sizes
        inside_fractions = grid.to_cells(grid.in_search_area.astype(np.float32)).ravel()
        self._cell_areas = inside_fractions * np.cos(np.radians(grid.tilts)).repeat(grid.shape[1])
        """The solid angle of each cell within the search area, relative to a whole cell on the horizon."""
        self.prior = np.zeros((len(coverage.zooms), len(self._cell_areas)), np.float32)
        """Shaped (sizes, cells). Weighted by cell area, it sums to 1 in each sector that has a wide frame."""
        self.class_priors: dict[str, Array] = {}
        """Like `prior`, for each class in the `class_priors` of the feature maps."""
        pan, tilt = (angles.ravel() for angles in np.meshgrid(grid.pans, grid.tilts))
        features = np.zeros((len(pan), dimension_count), np.float32)
        self.candidate_features = CandidateFeatures(features, pan, tilt)

    def update_sector(self, sector: int, pose: Pose, feature_maps: FeatureMaps) -> None:
        """Replace the cells of `sector` with `feature_maps`, extracted from a wide frame at `pose`."""
        in_sector = self._grid.sector == sector
        cells = in_sector.ravel()
        cell_areas = self._cell_areas[cells]
        if not cell_areas.any():
            return
        self.candidate_features.features[cells] = self._resample(feature_maps.features, pose)[in_sector]

        source_log_sizes = np.log(feature_maps.sizes)
        size_interpolation = np.stack(
            [np.interp(self._log_sizes, source_log_sizes, row) for row in np.eye(len(source_log_sizes))]
        )

        def resample_prior(frame_prior: Array) -> Array:
            prior = (self._resample(frame_prior, pose)[in_sector] @ size_interpolation).T + 1e-30
            extracted_part = (1 - UNIFORM_PRIOR_FRACTION) * prior / (prior * cell_areas).sum()
            return np.asarray(extracted_part + UNIFORM_PRIOR_FRACTION / (len(prior) * cell_areas.sum()))

        self.prior[:, cells] = resample_prior(feature_maps.prior)
        for name, class_prior in feature_maps.class_priors.items():
            self.class_priors.setdefault(name, np.zeros_like(self.prior))[:, cells] = resample_prior(
                class_prior
            )

    def _resample(self, values: Array, pose: Pose) -> Array:
        """Sample `values`, a map of the frame at `pose`, at cell centres, as (rows, columns, channels)."""
        grid, lens = self._grid, self._grid.lens
        x, y = (np.nan_to_num(pixels) for pixels in lens.to_pixels(pose, grid.pans, grid.tilts[:, None]))
        coordinates = np.dstack([x * values.shape[1] / lens.width, y * values.shape[0] / lens.height]) - 0.5
        coordinates = coordinates.clip(-1, max(values.shape)).astype(np.float32)
        chunks = np.array_split(values, math.ceil(values.shape[2] / _MAX_REMAP_CHANNELS), axis=2)
        return np.dstack(
            [
                cv2.remap(chunk, coordinates, None, cv2.INTER_LINEAR, None, cv2.BORDER_REPLICATE)
                for chunk in chunks
            ]
        )
