"""The page's map of the search area: one wide frame, or an equirectangular panorama of several."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np

from activesearch import images
from activesearch.camera.protocol import Frame
from activesearch.geometry import Array, Image, Lens, Pose, compute_separation, wrap_angle
from activesearch.mesh import Mesh
from activesearch.planning.grid import Grid
from activesearch.planning.policy import PriorityMap

_MAX_SINGLE_FRAME_SIZE_PX = 1600
_MAX_SINGLE_FRAME_PAN_RANGE_DEG = 160
_MAX_SINGLE_FRAME_OFF_AXIS_DEG = 80
_SAME_VIEW_FOV_FRACTION = 1 / 8
_MAX_PANORAMA_PIXEL_COUNT = 2_400_000
_BACKGROUND_GREY = 38
_MESH_STEP_PX = 4
_OVERSAMPLING_FACTOR = 1.3
"""A frame is downscaled to this multiple of the panorama's resolution before it is remapped."""
_OUTSIDE_COORDINATE_PX = 30_000
"""A source coordinate that is outside every frame, and within the 16-bit range of `cv2.remap`."""

_HEAT_MAP_PIXEL_COUNT = 12_000
_HEAT_MAP_SATURATION_QUANTILE = 0.999
_HEAT_MAP_GAMMA = 0.7


@dataclass(frozen=True)
class MapProjection:
    """The projection of the frame captured at `pose`, or an equirectangular one if `pose` is None."""

    lens: Lens
    pose: Pose | None
    pan: tuple[float, float]
    """The left and right bounds in degrees, with left < right."""
    tilt: tuple[float, float]
    """The top and bottom bounds in degrees."""

    @property
    def aspect_ratio(self) -> float:
        if self.pose:
            return self.lens.width / self.lens.height
        return (self.pan[1] - self.pan[0]) / (self.tilt[0] - self.tilt[1])

    def compute_image_size(self, pixel_count: float) -> tuple[int, int]:
        """Return the width and height of a map image with about `pixel_count` pixels."""
        height = math.sqrt(pixel_count / self.aspect_ratio)
        return math.ceil(height * self.aspect_ratio), math.ceil(height)

    def to_directions(self, x_fractions: Array, y_fractions: Array) -> tuple[Array, Array]:
        """Return pan and tilt, by row and column, at the given fractions of the map's width and height."""
        x, y = np.meshgrid(x_fractions, y_fractions)
        if self.pose:
            return self.lens.to_directions(self.pose, x * self.lens.width, y * self.lens.height)
        return self.pan[0] + x * np.diff(self.pan), self.tilt[0] + y * np.diff(self.tilt)

    def to_dict(self) -> dict[str, Any]:
        """Return the fields that `MapProjection` in static/projection.js and the page's layout read."""
        return {"pose": self.pose, "pan": self.pan, "tilt": self.tilt, "aspect": self.aspect_ratio}


class PanoramaStitcher:
    """Draws each frame once, onto a persistent canvas, after applying `mask_frame` to it."""

    def __init__(
        self, lens: Lens, sector_views: Sequence[Pose], mask_frame: Callable[[Frame], Frame]
    ) -> None:
        self._lens = lens
        self._sector_views = sector_views
        self._mask_frame = mask_frame
        pan_range, (top, bottom) = Grid(lens, sector_views).edges
        self._equirectangular = MapProjection(lens, None, pan_range, (min(top, 90), max(bottom, -90)))
        self._uses_single_frame = self._can_use_single_frame()
        self._canvas: Image | None = None
        self._drawn_frames: list[Frame] = []

    def stitch_frames(self, frames: Sequence[Frame]) -> tuple[MapProjection, Image | None]:
        """Return the projection and the map image, which is None without `frames`. Pass the oldest first."""
        projection = self._equirectangular
        if self._uses_single_frame and (frame := self._find_latest_sector_frame(frames)):
            image = images.shrink(self._mask_frame(frame).image, _MAX_SINGLE_FRAME_SIZE_PX)
            return MapProjection(self._lens, frame.pose, projection.pan, projection.tilt), image
        if self._canvas is None:
            self._canvas = self._create_canvas()
        for frame in frames:
            if not any(frame is drawn_frame for drawn_frame in self._drawn_frames):
                self._draw_frame(self._canvas, self._mask_frame(frame))
        self._drawn_frames = list(frames)
        return projection, self._canvas if frames else None

    def _can_use_single_frame(self) -> bool:
        """The page clips zones to the map's bounds and projects them, so those must be in front of it."""
        pans, tilts = np.array(self._equirectangular.pan), np.array(self._equirectangular.tilt)
        corner_angles = compute_separation(*self._sector_views[0][:2], pans, tilts[:, None])
        return bool(
            len(self._sector_views) == 1
            and pans[1] - pans[0] < _MAX_SINGLE_FRAME_PAN_RANGE_DEG
            and corner_angles.max() <= _MAX_SINGLE_FRAME_OFF_AXIS_DEG
        )

    def _find_latest_sector_frame(self, frames: Sequence[Frame]) -> Frame | None:
        """Return the latest of `frames` that was captured at the only sector's view."""
        view = self._sector_views[0]
        max_separation_deg = min(self._lens.get_fov()) * _SAME_VIEW_FOV_FRACTION
        for frame in reversed(frames):
            if compute_separation(*frame.pose[:2], *view[:2]) < max_separation_deg:
                return frame
        return None

    def _create_canvas(self) -> Image:
        projection = self._equirectangular
        pixels_per_degree = math.radians(self._lens.get_focal_length())
        native_pixel_count = np.ptp(projection.pan) * np.ptp(projection.tilt) * pixels_per_degree**2
        width, height = projection.compute_image_size(min(native_pixel_count, _MAX_PANORAMA_PIXEL_COUNT))
        return np.full((height, width, 3), _BACKGROUND_GREY, np.uint8)

    def _draw_frame(self, canvas: Image, frame: Frame) -> None:
        """Remap `frame` onto `canvas`. Source coordinates are computed on a coarse mesh and interpolated."""
        lens, projection = self._lens, self._equirectangular
        height, width = canvas.shape[:2]
        mesh = Mesh(width, height, _MESH_STEP_PX)
        pans = projection.to_directions(mesh.xs / width, np.zeros(1))[0][0]
        tilts = projection.to_directions(np.zeros(1), mesh.ys / height)[1]
        size_on_canvas_px = max(lens.get_fov()) * width / np.ptp(projection.pan)
        image = images.shrink(frame.image, round(size_on_canvas_px * _OVERSAMPLING_FACTOR))
        image_scale = image.shape[1] / lens.width
        source_points = np.dstack(lens.to_pixels(frame.pose, pans, tilts)) * image_scale - 0.5
        source_points = np.nan_to_num(source_points, nan=-_OUTSIDE_COORDINATE_PX)
        source_points = source_points.clip(-_OUTSIDE_COORDINATE_PX, _OUTSIDE_COORDINATE_PX)
        is_visible = lens.contains_direction(frame.pose, pans, tilts)
        rows, columns = np.flatnonzero(is_visible.any(axis=1)), np.flatnonzero(is_visible.any(axis=0))
        if not len(rows):
            return
        # A frame that crosses the panorama's seam has two runs of columns.
        for column_run in np.split(columns, np.flatnonzero(np.diff(columns) > 1) + 1):
            top, left = max(rows[0] - 2, 0), max(column_run[0] - 2, 0)
            region_points = source_points[top : rows[-1] + 3, left : column_run[-1] + 3]
            _remap_region(image, region_points, canvas[top * _MESH_STEP_PX :, left * _MESH_STEP_PX :])


def _remap_region(image: Image, mesh_points: Array, canvas: Image) -> None:
    """Draw `image` in the top left of `canvas`. `mesh_points` are the source coordinates of mesh nodes."""
    row_count, column_count = mesh_points.shape[:2]
    region = canvas[: (row_count - 2) * _MESH_STEP_PX, : (column_count - 2) * _MESH_STEP_PX]
    pixel_points = Mesh(region.shape[1], region.shape[0], _MESH_STEP_PX).interpolate(mesh_points)
    cv2.remap(image, pixel_points, None, cv2.INTER_LINEAR, region, cv2.BORDER_TRANSPARENT)


def render_heat_map(projection: MapProjection, priority_map: PriorityMap) -> bytes:
    """Return a small PNG overlay for the map, whose alpha increases with the expected number of targets."""
    values = priority_map.values.astype(np.float32)
    width, height = projection.compute_image_size(_HEAT_MAP_PIXEL_COUNT)
    pans, tilts = projection.to_directions(
        (np.arange(width) + 0.5) / width, (np.arange(height) + 0.5) / height
    )
    x_fractions = wrap_angle(pans - np.mean(priority_map.pan)) / np.diff(priority_map.pan) + 0.5
    y_fractions = (tilts - priority_map.tilt[0]) / np.diff(priority_map.tilt)
    columns = (x_fractions * values.shape[1] - 0.5).astype(np.float32)
    rows = (y_fractions * values.shape[0] - 0.5).astype(np.float32)
    saturation_value = max(float(np.quantile(values, _HEAT_MAP_SATURATION_QUANTILE)), 1e-30)
    intensities: Array = cv2.remap(values / saturation_value, columns, rows, cv2.INTER_LINEAR)
    overlay = np.zeros((height, width, 4), np.uint8)
    overlay[..., 3] = 255 * intensities.clip(0, 1) ** _HEAT_MAP_GAMMA
    return cv2.imencode(".png", overlay)[1].tobytes()
