"""The probability that a target is still undetected, by size and direction."""

import math
from dataclasses import dataclass

import numpy as np

from activesearch.geometry import Array, Pose, Rig, wrap_angle
from activesearch.planning.grid import Grid

ZOOM_STEP = 1.22
"""The maximum ratio between consecutive zoom levels, and so between consecutive target sizes."""
COVERED_THRESHOLD = 0.5
"""A subcell is covered below this undetected probability. That requires a frame that contained all of it."""
_MAX_TILT_RAD = 1.57
_FIRST_INSET_SIZE_RATIO = 1.25
"""The target size that the smallest inset accommodates, over the recognizer's minimum size."""
_INSET_TOLERANCE_OCTAVES = 0.2
_MAX_INSET_FRACTION = 0.35
"""The largest inset, as a fraction of the frame's shorter side."""


@dataclass(frozen=True)
class DetectableSizeRange:
    """The object sizes, in frame pixels, that a recognizer detects."""

    min_px: float
    max_px: float = math.inf
    needs_whole_object: bool = False
    """Whether the frame must contain the whole object rather than only its centre."""


@dataclass(frozen=True)
class Footprint:
    """The effect of one look on a window of the coverage map."""

    window: tuple[slice, slice, slice | Array]
    """The index of the affected sizes, rows and columns."""
    detection_probability: Array
    """The probability that the look detects a target, by size and subcell of the window."""
    near_edge: Array
    """1 where the frame's edge may have truncated a target, else 0."""

    def compute_undetected_probability(self, before: Array) -> Array:
        """Return the window's undetected probability after the look, given its value `before`."""
        after = before * (1 - self.detection_probability)
        lower_bound = np.minimum(before, self.near_edge * COVERED_THRESHOLD)
        return np.asarray(np.maximum(after, lower_bound))


def compute_inscribed_range(tilts: Array, half_fov: Array) -> tuple[Array, Array, Array]:
    """Return the half-width in pan, top tilt and bottom tilt of a pan-tilt rectangle inside each frame.

    The frames are centred at `tilts`, and `half_fov` is (horizontal, vertical). All angles are in degrees.
    """
    tilt, (half_hfov, half_vfov) = np.radians(tilts), np.radians(half_fov)
    half_pan = np.arctan(np.tan(half_hfov) * np.cos(half_vfov) / np.cos(abs(tilt) - half_vfov))
    top, bottom = (np.clip(tilt + sign * half_vfov, -_MAX_TILT_RAD, _MAX_TILT_RAD) for sign in (1, -1))
    # A frame's edge is a great circle, so its corners are nearer to the horizon than its midpoint.
    top_corner, bottom_corner = (np.arctan(np.tan(edge) * np.cos(half_pan)) for edge in (top, bottom))
    top, bottom = np.minimum(top, top_corner), np.maximum(bottom, bottom_corner)
    return np.degrees(half_pan), np.degrees(top), np.degrees(bottom)


class CoverageMap:
    """For each size and subcell, the probability that a target there is still undetected.

    Size k is the class of targets that `zooms[k]` is the lowest zoom to resolve, that is, to make detectable.
    Size 0 is detectable in a wide frame.
    """

    def __init__(self, grid: Grid, rig: Rig, size_range: DetectableSizeRange) -> None:
        self.grid, self._size_range, self._lens = grid, size_range, rig.lens
        step_count = math.ceil(math.log(rig.lens.max_zoom, ZOOM_STEP) - 1e-9)
        self.zooms = np.geomspace(1, rig.lens.max_zoom, step_count + 1)
        self._log_step = math.log(self.zooms[1] if step_count else ZOOM_STEP)
        self.log_sizes = np.log(size_range.min_px / self.zooms) + self._log_step / 2
        """The centre of each size class, as the log of the size in wide-frame pixels."""
        reachable_by_size = [
            self._compute_wide_coverage(rig),
            *(self._compute_reachable(rig, size_index) for size_index in range(1, step_count + 1)),
        ]
        self.reachable = grid.in_search_area & np.stack(reachable_by_size)
        """Whether some pose can resolve each size in each subcell."""
        self.undetected_probability = np.zeros(self.reachable.shape, np.float32)
        """Shaped (sizes, rows, columns). It is 0 in a sector until the sector's first wide frame."""

    def get_size_index(self, wide_size_px: float) -> int:
        """Return the size class of an object that is `wide_size_px` long in a wide frame."""
        return int(abs(self.log_sizes - math.log(max(wide_size_px, 1e-3))).argmin())

    def compute_resolved_fractions(self, zoom: float) -> Array:
        """Return the fraction of each size class that is detectable at `zoom`."""
        min_px, max_px = self._size_range.min_px, self._size_range.max_px
        if self._size_range.needs_whole_object:
            half_frame_px = min(self._lens.width, self._lens.height) / 2
            max_px = min(max_px, max(half_frame_px, 1.5 * min_px))
        log_sizes = self.log_sizes + math.log(zoom)
        above_minimum = np.clip((log_sizes - math.log(min_px)) / self._log_step + 0.5, 0, 1)
        below_maximum = np.clip((math.log(max_px) - log_sizes) / self._log_step + 0.5, 0, 1)
        # Each zoom resolves its own size class, even if the detectable range is narrower than one class.
        below_maximum[log_sizes < math.log(min_px) + self._log_step] = 1
        return np.asarray(np.round(above_minimum * below_maximum, 4), np.float32)

    def compute_insets(self, zoom: float) -> Array:
        """Return for each size the minimum distance in degrees from a target's centre to the frame's edge.

        Insets are rounded up to octaves, because the planner makes one pass over the grid per distinct inset.
        """
        if not self._size_range.needs_whole_object or zoom == 1:
            return np.zeros(len(self.zooms))
        base_size_px = _FIRST_INSET_SIZE_RATIO * self._size_range.min_px
        sizes_px = np.exp(self.log_sizes) * zoom
        octaves = np.ceil(np.log2(sizes_px / base_size_px) - _INSET_TOLERANCE_OCTAVES).clip(0)
        max_inset_px = _MAX_INSET_FRACTION * min(self._lens.width, self._lens.height)
        insets_px = np.minimum(base_size_px * 2**octaves / 2, max_inset_px)
        return np.asarray(np.degrees(insets_px / self._lens.get_focal_length(zoom)))

    def compute_footprint(self, pose: Pose, pose_error_deg: float, recall: float) -> Footprint:
        """Return the footprint of a look at `pose` ± `pose_error_deg`, by a recognizer with `recall`."""
        rows, columns, edge_distances = self.grid.compute_edge_distances(pose)
        insets, subcell_deg = self.compute_insets(pose.zoom).astype(np.float32), self.grid.subcell_deg
        if insets.any():
            edge_distances = edge_distances - insets[:, None, None]
        inside_fractions = np.clip(
            0.5 + (edge_distances - pose_error_deg / 2) / (subcell_deg + pose_error_deg), 0, 1
        )
        recall_by_size = recall * self.compute_resolved_fractions(pose.zoom)
        return Footprint(
            window=(slice(None), rows, columns),
            detection_probability=recall_by_size[:, None, None] * inside_fractions,
            near_edge=(edge_distances < subcell_deg / 4).astype(np.float32),
        )

    def _compute_wide_coverage(self, rig: Rig) -> Array:
        """Return the subcells reachable at size 0. Only wide views cover it, so their edges are excluded."""
        is_covered = np.zeros_like(self.grid.in_search_area)
        for view in self.grid.views:
            rows, columns, edge_distances = self.grid.compute_edge_distances(view)
            is_covered[rows, columns] |= edge_distances > self.grid.subcell_deg + 2 * rig.aim_error
        return is_covered

    def _compute_reachable(self, rig: Rig, size_index: int) -> Array:
        """Return the subcells that a pose within the rig's limits contains, at the zoom of `size_index`."""
        grid, zoom = self.grid, self.zooms[size_index]
        inset_deg = self.compute_insets(zoom)[size_index] + 2 * grid.subcell_deg + rig.aim_error
        half_fov = np.maximum(np.divide(rig.lens.get_fov(zoom), 2) - inset_deg, 0)
        tilts = grid.subcell_tilts[:, None]
        clamped_tilts = np.clip(tilts, *rig.limits.tilt)
        half_pan, top, bottom = compute_inscribed_range(clamped_tilts, half_fov)
        pan_beyond_limit = abs(wrap_angle(grid.subcell_pans - rig.limits.clamp_pan(grid.subcell_pans)))
        is_tilt_reachable = (tilts == clamped_tilts) | ((bottom <= tilts) & (tilts <= top))
        return np.asarray((pan_beyond_limit <= half_pan + 1e-9) & is_tilt_reachable)
