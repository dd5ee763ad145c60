"""The search area as a regular grid in pan and tilt."""

import math
from collections.abc import Sequence

import numpy as np

from activesearch.geometry import Array, Lens, Pose, wrap_angle
from activesearch.perceive.cells import CELLS_PER_LONG_SIDE

_MIN_SUBDIVISION, _MAX_SUBDIVISION = 2, 4


class Grid:
    """The smallest grid that contains the wide `views`. Angles are in degrees.

    Cells are the search candidates. Each has `subdivision` × `subdivision` subcells, which record coverage.
    Rows run down in tilt, and columns run right in pan.
    """

    def __init__(self, lens: Lens, views: Sequence[Pose]) -> None:
        self.lens, self.views = lens, tuple(views)
        columns_per_turn = math.ceil(360 * CELLS_PER_LONG_SIDE / max(lens.get_fov()))
        self.cell_deg = 360 / columns_per_turn
        self.subdivision = min(max(math.ceil(lens.max_zoom / 4), _MIN_SUBDIVISION), _MAX_SUBDIVISION)
        self.subcell_deg = self.cell_deg / self.subdivision

        lefts, rights, tops, bottoms = np.array([self._compute_extent(view) for view in views]).T
        is_column_used = np.zeros(columns_per_turn, bool)
        for left, right in zip(lefts, rights, strict=True):
            view_columns = np.arange(math.floor(left / self.cell_deg), math.ceil(right / self.cell_deg))
            is_column_used[view_columns % columns_per_turn] = True
        # The grid omits the widest run of unused columns.
        used_columns = np.flatnonzero(is_column_used)
        gaps = np.diff(used_columns, prepend=used_columns[-1] - columns_per_turn)
        self.wraps = bool(is_column_used.all())
        """Whether the grid spans 360° of pan."""
        self.left = -180.0 if self.wraps else float(wrap_angle(used_columns[gaps.argmax()] * self.cell_deg))
        self.top = math.ceil(tops.max() / self.cell_deg) * self.cell_deg
        row_count = math.ceil((self.top - bottoms.min()) / self.cell_deg)
        self.shape = row_count, int(columns_per_turn - gaps.max() + 1)

        self.pans, self.tilts = self._compute_centres(1)
        self.subcell_pans, self.subcell_tilts = self._compute_centres(self.subdivision)
        self.in_search_area = np.zeros((len(self.subcell_tilts), len(self.subcell_pans)), bool)
        """Whether each subcell overlaps a wide view."""
        for view in views:
            rows, columns, edge_distances = self.compute_edge_distances(view)
            self.in_search_area[rows, columns] |= edge_distances > -self.subcell_deg / 2
        distances_by_view = [self._measure_to_edge(view, self.pans, self.tilts[:, None]) for view in views]
        self.sector = np.argmax(distances_by_view, axis=0)
        """For each cell, the index of the wide view in which it is farthest from an edge."""

    def compute_edge_distances(self, pose: Pose) -> tuple[slice, slice | Array, Array]:
        """Return the subcell rows and columns around the frame at `pose`, and their distances to its edge.

        A distance is negative outside the frame.
        """
        left, right, top, bottom = self._compute_extent(pose)
        first_row = (self.top - top) / self.subcell_deg - 1
        end_row = (self.top - bottom) / self.subcell_deg + 2
        rows = slice(max(int(first_row), 0), max(int(end_row), 0))
        pan_offsets = abs(wrap_angle(self.subcell_pans - pose.pan))
        indices = np.flatnonzero(pan_offsets <= (right - left) / 2 + self.subcell_deg)
        is_contiguous = len(indices) and indices[-1] - indices[0] + 1 == len(indices)
        columns = slice(indices[0], indices[-1] + 1) if is_contiguous else indices
        distances = self._measure_to_edge(pose, self.subcell_pans[columns], self.subcell_tilts[rows, None])
        return rows, columns, distances

    def find_subcell(self, pan: float, tilt: float) -> tuple[int, int] | None:
        """Return the row and column of the subcell that contains a direction, or None outside the grid."""
        row = math.floor((self.top - tilt) / self.subcell_deg)
        column = int((pan - self.left) % 360 / self.subcell_deg)
        is_inside = 0 <= row < len(self.subcell_tilts) and column < len(self.subcell_pans)
        return (row, column) if is_inside else None

    def find_cell(self, pan: float, tilt: float) -> int | None:
        """Return the row-major index of the cell that contains a direction, or None outside the grid."""
        subcell = self.find_subcell(pan, tilt)
        if subcell is None:
            return None
        row, column = (index // self.subdivision for index in subcell)
        return row * self.shape[1] + column

    @property
    def edges(self) -> tuple[tuple[float, float], tuple[float, float]]:
        """The (left, right) pan and the (top, bottom) tilt of the grid."""
        height_deg, width_deg = (count * self.cell_deg for count in self.shape)
        return (self.left, self.left + width_deg), (self.top, self.top - height_deg)

    def to_subcells(self, cell_values: Array) -> Array:
        """Repeat `cell_values`, shaped (..., rows, columns), for each subcell."""
        return cell_values.repeat(self.subdivision, axis=-1).repeat(self.subdivision, axis=-2)

    def to_cells(self, subcell_values: Array) -> Array:
        """Average `subcell_values`, shaped (..., rows, columns), over each cell."""
        step = self.subdivision
        row_sums = np.asarray(sum(subcell_values[..., offset::step, :] for offset in range(step)))
        return np.asarray(sum(row_sums[..., offset::step] for offset in range(step)) / step**2)

    def _compute_centres(self, subdivision: int) -> tuple[Array, Array]:
        """Return the pan of each column and the tilt of each row, with cells divided by `subdivision`."""
        tilt_offsets, pan_offsets = (
            (np.arange(count * subdivision) + 0.5) * self.cell_deg / subdivision for count in self.shape
        )
        return self.left + pan_offsets, self.top - tilt_offsets

    def _measure_to_edge(self, pose: Pose, pans: Array, tilts: Array) -> Array:
        """Return the signed distance of each direction to the frame's edge, or -180 behind the camera."""
        lens = self.lens
        x, y = lens.to_pixels(pose, pans, tilts)
        half_width, half_height = lens.width / 2, lens.height / 2
        distances_px = np.minimum(half_width - abs(x - half_width), half_height - abs(y - half_height))
        return np.fmax(np.degrees(distances_px / lens.get_focal_length(pose.zoom)), -180).astype(np.float32)

    def _compute_extent(self, pose: Pose) -> tuple[float, float, float, float]:
        """Return the left and right pan, and the top and bottom tilt, of the frame at `pose`."""
        lens = self.lens
        pans, tilts = lens.to_directions(pose, [[0.0], [lens.width / 2]], [0.0, lens.height])
        half_vfov = lens.get_fov(pose.zoom)[1] / 2
        top = 90.0 if pose.tilt + half_vfov >= 90 else float(tilts.max())
        bottom = -90.0 if pose.tilt - half_vfov <= -90 else float(tilts.min())
        half_pan = float(abs(wrap_angle(pans - pose.pan)).max())
        return pose.pan - half_pan, pose.pan + half_pan, top, bottom
