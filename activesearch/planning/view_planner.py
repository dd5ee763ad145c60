"""Next-best-view selection: the view with the most expected detections per second."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from activesearch.geometry import Array, Pose, Rig, wrap_angle
from activesearch.planning.coverage_map import CoverageMap
from activesearch.planning.view_scoring import ViewScorer

TILING_BONUS = 0.5
"""The relative bonus for views on the fixed tiling at maximum zoom. Unaligned views leave narrow gaps."""
_DIFFUSE_GAIN_FRACTION = 0.06
"""The bonus applies once no view contains this fraction of the expected targets."""
_BLOCK_SIDE = 4
"""Only the best view of each block of this many by this many adjacent views can enter the shortlist."""
_SHORTLIST_LENGTH_PER_ZOOM = 24
_ROUTE_SAMPLE_COUNT = 400
_MAX_ROUTE_LENGTH = 4


class _Shortlist(NamedTuple):
    """Candidate views. The last axis of each array runs over the views."""

    poses: Array
    """Rows of pan, tilt and zoom."""
    gains: Array
    weighted_gains: Array
    """The gains with the tiling bonus."""
    zoom_indices: Array


class ViewPlanner:
    """Scores every view at every zoom, and selects the one with the highest gain per second.

    A view's gain is its expected number of new detections. The choice is greedy: optimising whole routes
    measured no better, because each result changes the gains.
    """

    def __init__(self, coverage: CoverageMap, rig: Rig, top_zoom_only: bool = False) -> None:
        self._grid, self._rig, self._timing = coverage.grid, rig, rig.timing
        zooms = coverage.zooms[-1:] if top_zoom_only else coverage.zooms
        self._scorers = [ViewScorer(coverage, rig, float(zoom)) for zoom in zooms]
        self._resolved_fractions = np.stack([scorer.resolved_fractions for scorer in self._scorers])
        self._half_fovs = np.stack([scorer.half_fov for scorer in self._scorers]).astype(np.float32)

    def set_travel_cost(self, factor: float) -> None:
        """Count the time that pan and tilt take `factor` times, to favour nearby views."""
        timing = self._timing
        slower = replace(timing, pan_speed=timing.pan_speed / factor, tilt_speed=timing.tilt_speed / factor)
        self._rig = replace(self._rig, timing=slower)

    def plan_route(self, expected_targets: Array, current_pose: Pose) -> tuple[tuple[Pose, ...], float]:
        """Return the views to capture after `current_pose`, and the gain of the first.

        `expected_targets` is the expected number of undetected targets by size and subcell.
        """
        by_zoom = [self._select_best_views(index, expected_targets) for index in range(len(self._scorers))]
        shortlist = _Shortlist(*(np.concatenate(arrays, axis=-1) for arrays in zip(*by_zoom, strict=True)))
        look_times = self._rig.compute_look_time(current_pose, shortlist.poses)
        first = int((shortlist.weighted_gains / look_times).argmax())
        gain = float(shortlist.gains[first])
        route = self._predict_route(expected_targets, shortlist, first) if gain > 0 else [first]
        views = tuple(
            Pose(float(wrap_angle(pan)), float(tilt), float(zoom))
            for pan, tilt, zoom in shortlist.poses.T[route]
        )
        return views, gain

    def _select_best_views(self, zoom_index: int, expected_targets: Array) -> _Shortlist:
        """Return the views with the highest weighted gain at one zoom, best first."""
        scorer = self._scorers[zoom_index]
        gains = scorer.compute_gains(expected_targets)
        is_max_zoom = zoom_index == len(self._scorers) - 1
        is_sweeping = is_max_zoom and gains.max() < _DIFFUSE_GAIN_FRACTION * expected_targets.sum()
        weighted_gains = gains * (1 + TILING_BONUS * is_sweeping * scorer.is_on_tiling)
        rows, columns = _find_block_maxima(weighted_gains, _SHORTLIST_LENGTH_PER_ZOOM)
        return _Shortlist(
            poses=np.stack([scorer.pans[columns], scorer.tilts[rows], np.full(len(rows), scorer.zoom)]),
            gains=gains[rows, columns],
            weighted_gains=weighted_gains[rows, columns],
            zoom_indices=np.full(len(rows), zoom_index),
        )

    def _predict_route(self, expected_targets: Array, shortlist: _Shortlist, first: int) -> list[int]:
        """Return the shortlist indices that greedy selection would visit from `first` if no rate changed."""
        contains_sample = self._compute_sample_membership(expected_targets, shortlist)
        gain_per_sample = shortlist.weighted_gains / np.maximum(contains_sample.sum(axis=0), 1)
        route, uncovered = [first], 1 - contains_sample[:, first]
        for _ in range(_MAX_ROUTE_LENGTH - 1):
            remaining_gains = uncovered @ contains_sample * gain_per_sample
            look_times = self._rig.compute_look_time(shortlist.poses[:, route[-1]], shortlist.poses)
            route.append(int((remaining_gains / look_times).argmax()))
            uncovered *= 1 - contains_sample[:, route[-1]]
        return list(dict.fromkeys(route))

    def _compute_sample_membership(self, expected_targets: Array, shortlist: _Shortlist) -> Array:
        """Sample `expected_targets`, and return 1 where a view resolves a sample, as (samples, views)."""
        grid = self._grid
        cumulative = grid.to_cells(expected_targets).cumsum(dtype=float)
        quantiles = (np.arange(_ROUTE_SAMPLE_COUNT) + 0.5) * cumulative[-1] / _ROUTE_SAMPLE_COUNT
        sizes, rows, columns = np.unravel_index(
            np.searchsorted(cumulative, quantiles), (len(expected_targets), *grid.shape)
        )
        pans, tilts, _ = shortlist.poses
        half_hfovs, half_vfovs = self._half_fovs[shortlist.zoom_indices].T
        contains_column = abs(wrap_angle(grid.pans[:, None] - pans)) * np.cos(np.radians(tilts)) < half_hfovs
        contains_row = abs(grid.tilts[:, None] - tilts) < half_vfovs
        resolves_size = (self._resolved_fractions[shortlist.zoom_indices] > 0.5).T
        return np.asarray(contains_column[columns] & contains_row[rows] & resolves_size[sizes], np.float32)


def _find_block_maxima(values: Array, max_count: int) -> tuple[Array, Array]:
    """Split `values` into square blocks, and return the rows and columns of the highest block maxima."""
    side = _BLOCK_SIDE
    block_row_count, block_column_count = -(-np.array(values.shape) // side)
    padded = np.full((block_row_count * side, block_column_count * side), -np.inf)
    padded[: values.shape[0], : values.shape[1]] = values
    blocks = (
        padded.reshape(block_row_count, side, block_column_count, side).swapaxes(1, 2).reshape(-1, side**2)
    )
    best_blocks = np.argsort(-blocks.max(axis=1))[:max_count]
    block_rows, block_columns = np.divmod(best_blocks, block_column_count)
    row_offsets, column_offsets = np.divmod(blocks[best_blocks].argmax(axis=1), side)
    return block_rows * side + row_offsets, block_columns * side + column_offsets
