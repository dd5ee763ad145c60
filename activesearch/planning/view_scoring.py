"""Scores all views of the grid at one zoom with an integral image."""

from typing import NamedTuple

import cv2
import numpy as np

from activesearch.geometry import Array, Rig, wrap_angle
from activesearch.planning.coverage_map import CoverageMap, compute_inscribed_range

_OFFSETS_PER_VIEW = 10
"""Adjacent views are offset by the extent of a view divided by this."""
_TILING_OVERLAP_SUBCELLS = 0.2


class _InsetGroup(NamedTuple):
    """The target sizes that have the same inset from the frame's edge."""

    resolved_fractions: Array
    """By size; 0 for the sizes of other groups."""
    corner_indices: Array
    """The flat indices of each view's corners in the integral image, shaped (4, tilts, pans)."""


class ViewScorer:
    """The views at `zoom`, one for each of `tilts` × `pans`. Per-view arrays are shaped (tilts, pans).

    A view is approximated by a rectangle of subcells, so its gain takes four lookups in an integral image.
    """

    def __init__(self, coverage: CoverageMap, rig: Rig, zoom: float) -> None:
        grid = self._grid = coverage.grid
        subcell_deg = grid.subcell_deg
        self.zoom = zoom
        self.resolved_fractions = coverage.compute_resolved_fractions(zoom)
        insets = coverage.compute_insets(zoom)
        distinct_insets = np.unique(insets[self.resolved_fractions > 0])
        fov = np.array(rig.lens.get_fov(zoom))
        usable_fov = np.maximum(fov - 2 * rig.aim_error, fov / 2)
        self.half_fov = np.maximum(usable_fov / 2 - distinct_insets[0], subcell_deg / 2)
        """Half the (horizontal, vertical) angle in which a view detects the smallest targets it resolves."""

        row_count, column_count = grid.in_search_area.shape
        view_columns, view_rows = (
            max(int(subcells - _TILING_OVERLAP_SUBCELLS), 1) for subcells in 2 * self.half_fov / subcell_deg
        )
        top_rows, is_tiling_row = _compute_window_starts(row_count, view_rows, wraps=False)
        left_columns, is_tiling_column = _compute_window_starts(column_count, view_columns, wraps=grid.wraps)
        self.is_on_tiling = is_tiling_row[:, None] & is_tiling_column
        """Marks a subset of the views that covers the grid with little overlap."""
        self.tilts = np.clip(grid.top - (top_rows + view_rows / 2) * subcell_deg, *rig.limits.tilt)
        self.pans = rig.limits.clamp_pan(grid.left + (left_columns + view_columns / 2) * subcell_deg)
        self._padding = min(2 * view_columns, column_count) if grid.wraps else 0
        """The number of columns repeated on each side of a grid that wraps."""
        self._inset_groups = []
        for inset in distinct_insets:
            half_fov = np.maximum(self.half_fov + distinct_insets[0] - inset, subcell_deg / 2)
            fractions = self.resolved_fractions * (insets == inset)
            self._inset_groups.append(_InsetGroup(fractions, self._compute_corner_indices(half_fov)))

    def compute_gains(self, expected_targets: Array) -> Array:
        """Return each view's expected number of detections, given `expected_targets` by size and subcell."""
        gains = np.zeros(self.is_on_tiling.shape)
        for fractions, corner_indices in self._inset_groups:
            first_size, last_size = np.flatnonzero(fractions)[[0, -1]]
            sizes = slice(first_size, last_size + 1)
            targets_by_size = expected_targets[sizes].reshape(last_size + 1 - first_size, -1)
            detectable = (fractions[sizes] @ targets_by_size).reshape(expected_targets.shape[1:])
            if self._padding:
                detectable = np.pad(detectable, ((0, 0), (self._padding, self._padding)), "wrap")
            integral = cv2.integral(detectable, sdepth=cv2.CV_64F)
            bottom_right, top_left, bottom_left, top_right = integral.take(corner_indices)
            gains += bottom_right + top_left - bottom_left - top_right
        return gains

    def _compute_corner_indices(self, half_fov: Array) -> Array:
        """Return the flat integral-image indices of each view's corners, ordered as in `compute_gains`."""
        grid, subcell_deg = self._grid, self._grid.subcell_deg
        row_count, column_count = grid.in_search_area.shape
        half_pan, top_tilt, bottom_tilt = compute_inscribed_range(self.tilts[:, None], half_fov)
        grid_centre_pan = grid.left + column_count * subcell_deg / 2
        centre_column = wrap_angle(self.pans - grid_centre_pan) / subcell_deg + column_count / 2
        centre_row = (grid.top - (top_tilt + bottom_tilt) / 2) / subcell_deg
        column_range = _compute_contained_range(centre_column, half_pan / subcell_deg)
        row_range = _compute_contained_range(centre_row, (top_tilt - bottom_tilt) / 2 / subcell_deg)
        padded_column_count = column_count + 2 * self._padding
        left, right = (np.clip(column + self._padding, 0, padded_column_count) for column in column_range)
        top, bottom = (np.clip(row, 0, row_count) * (padded_column_count + 1) for row in row_range)
        return np.stack([bottom + right, top + left, bottom + left, top + right]).astype(np.int32)


def _compute_contained_range(centre: Array, half_length: Array) -> tuple[Array, Array]:
    """Return the half-open range of the subcells that lie entirely within `centre` ± `half_length`."""
    start = np.ceil(centre - half_length - 1e-6)
    return start, np.maximum(np.floor(centre + half_length + 1e-6), start)


def _compute_window_starts(axis_length: int, window_length: int, wraps: bool) -> tuple[Array, Array]:
    """Return the start indices of sliding windows along an axis, and a mask of those that tile the axis.

    Unless the axis wraps, windows overhang its ends, because a frame's corners cover less than its window.
    """
    last_start = axis_length - 1 if wraps else axis_length - window_length
    overhang = 0 if wraps else window_length // 6 + 1
    if last_start > 0:
        tiling_starts = np.append(np.arange(0, last_start + 1, window_length), 0 if wraps else last_start)
    else:
        tiling_starts = np.array([last_start // 2])
    stride = max(window_length // _OFFSETS_PER_VIEW, 1)
    stop = max(last_start, tiling_starts.max()) + overhang
    sliding_starts = np.arange(tiling_starts.min() - overhang, stop, stride)
    starts = np.union1d(np.append(sliding_starts, tiling_starts.max() + overhang), tiling_starts)
    return starts, np.isin(starts, tiling_starts)
