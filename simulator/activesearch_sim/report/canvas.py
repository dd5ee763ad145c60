"""Maps directions to the SVG coordinates in which a report draws the scene."""

import base64
from typing import Any

import cv2
import numpy as np

from activesearch import images
from activesearch.geometry import Array, Image, Lens, Pose, wrap_angle
from activesearch.planning.policy import PriorityMap
from activesearch_sim.scenes.rendering import Panorama, SourceScene

CANVAS_WIDTH = 1600
_HEAT_MAP_PX = 160
_HEAT_MAP_DECADES = 1.2
"""The range of the colour scale, in powers of ten below the peak."""
_OUTLINE_FRACTIONS = np.array([[0, 1, 2, 2, 2, 1, 0, 0], [0, 0, 0, 1, 2, 2, 2, 1]]) / 2
"""The x and y of a frame's corners and edge midpoints, as fractions of its size."""


class SceneCanvas:
    """The scene, scaled to `CANVAS_WIDTH` units wide. `lens` is the camera's."""

    def __init__(self, scene: SourceScene, lens: Lens) -> None:
        self._scene, self._lens = scene, lens
        self.is_panorama = isinstance(scene, Panorama)
        width, height = scene.size
        self.scale = CANVAS_WIDTH / width
        """Canvas units per scene pixel."""
        self.size = CANVAS_WIDTH, round(height * self.scale)
        heat_cell_px = max(width, height) / (2 * _HEAT_MAP_PX if self.is_panorama else _HEAT_MAP_PX)
        column_count, row_count = round(width / heat_cell_px), round(height / heat_cell_px)
        xs = (np.arange(column_count) + 0.5) * width / column_count
        ys = (np.arange(row_count) + 0.5) * height / row_count
        self._heat_directions = scene.to_directions(xs, ys[:, None])

    def render_background(self, time: float = 0.0) -> Image:
        """Return the wide frame at the scene time `time`, or the whole of a panorama."""
        if isinstance(self._scene, Panorama):
            return images.shrink(self._scene.image, CANVAS_WIDTH)
        return self._scene.render(self._lens, Pose(), time)

    def to_points(self, pan: Array, tilt: Array) -> list[Any]:
        """Return the canvas [x, y] of each direction."""
        points = np.column_stack(self._scene.to_pixels(pan, tilt)) * self.scale
        return list(np.nan_to_num(points).round(1).tolist())

    def compute_view_outline(self, pose: Pose) -> list[Any]:
        """Return the polygon that a frame at `pose` covers."""
        x_fractions, y_fractions = _OUTLINE_FRACTIONS
        pan, tilt = self._lens.to_directions(
            pose, x_fractions * self._lens.width, y_fractions * self._lens.height
        )
        return self.to_points(pose.pan + wrap_angle(pan - pose.pan), tilt)

    def encode_heat_map(self, priority_map: PriorityMap) -> str:
        """Return the data URL of a translucent overlay of `priority_map`, on a log scale from its peak."""
        (left, right), (top, bottom), values = priority_map.pan, priority_map.tilt, priority_map.values
        pan, tilt = self._heat_directions
        x = (pan - left) % 360 / (right - left) * values.shape[1] - 0.5
        y = (top - tilt) / (top - bottom) * values.shape[0] - 0.5
        relative_values = np.maximum(values / max(values.max(), 1e-30), 1e-9)
        levels = (np.clip(1 + np.log10(relative_values) / _HEAT_MAP_DECADES, 0, 1) * 255).astype(np.uint8)
        canvas_levels = cv2.remap(levels, x.astype(np.float32), y.astype(np.float32), cv2.INTER_LINEAR)
        alpha = (70 + canvas_levels * 0.6).astype(np.uint8)
        overlay = np.dstack([cv2.applyColorMap(canvas_levels, cv2.COLORMAP_INFERNO), alpha])
        webp = cv2.imencode(".webp", overlay, [cv2.IMWRITE_WEBP_QUALITY, 70])[1]
        return "data:image/webp;base64," + base64.b64encode(webp.tobytes()).decode()
