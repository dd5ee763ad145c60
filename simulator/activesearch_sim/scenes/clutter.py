"""Background motion for the generated harbour: waves, whitecaps and swaying trees.

Lengths are in scene pixels. The motion is a function of position and time only, so consecutive frames and
frames at different zooms agree.
"""

import math

import cv2
import numpy as np

from activesearch.geometry import TO_INDEX, Array, Image
from activesearch_sim.scenes.drawing import DIAMOND_OUTLINE, draw_polygons
from activesearch_sim.scenes.rendering import transform_boxes

_WAVES = np.array([[420, 34, 5.0, 9], [-260, 23, 3.1, 6], [150, 47, 2.2, 5]])
"""Per wave: its wavelengths in x and y, its period in seconds, and its amplitude in grey levels."""
_WAVE_TEXEL_PX = 5
_WHITECAP_COUNT, _WHITECAP_LIFETIME_S, _WHITECAP_DRIFT_PX_PER_S = 16, 4.0, 6.0
_WHITECAP_LENGTH_RANGE = 10, 36
_WHITECAP_COLOUR = (220, 215, 205)
_TREE_COUNT = 20
_TREE_HEIGHT_RANGE = 70, 170
_TREE_PERIOD_RANGE_S = 2.0, 4.5
_GUST_PERIOD_S = 47.0
_MAX_TREE_LEAN = 0.2
"""The largest horizontal offset of a tree's top, as a fraction of the width of its box."""
_CROWN_OUTLINES = np.array([[[0.5, 0], [0.72, 0.55], [0.28, 0.55]], [[0.5, 0.25], [0.85, 0.9], [0.15, 0.9]]])
_TRUNK_OUTLINE = np.array([[0.46, 0.85], [0.54, 0.85], [0.54, 1], [0.46, 1]])
_TRUNK_COLOUR = (35, 50, 70)


class Clutter:
    """Water below `shoreline_y`, and trees along it, in a scene of `width` by `height`."""

    def __init__(self, width: int, height: int, shoreline_y: int, seed: int = 0) -> None:
        self._width, self._height, self._shoreline_y, self._seed = width, height, shoreline_y, seed
        xs = (np.arange(width // _WAVE_TEXEL_PX) + 0.5) * _WAVE_TEXEL_PX
        ys = (np.arange((height - shoreline_y) // _WAVE_TEXEL_PX)[:, None] + 0.5) * _WAVE_TEXEL_PX
        phases = np.array([math.tau * (xs / x_length + ys / y_length) for x_length, y_length, _, _ in _WAVES])
        self._wave_basis = np.concatenate([np.sin(phases), np.cos(phases)]).astype(np.float32)

        rng = np.random.default_rng([seed, 1])
        tree_heights = rng.uniform(*_TREE_HEIGHT_RANGE, _TREE_COUNT)
        tree_xs = rng.uniform(0, width - _TREE_HEIGHT_RANGE[1], _TREE_COUNT)
        self._tree_boxes = np.column_stack(
            [tree_xs, shoreline_y - tree_heights, 0.8 * tree_heights, tree_heights]
        )
        self._tree_periods_s = rng.uniform(*_TREE_PERIOD_RANGE_S, _TREE_COUNT)
        self._tree_colours = rng.uniform([20, 50, 15], [50, 130, 60], (_TREE_COUNT, 3)).tolist()

    def draw(self, frame: Image, scene_to_frame: Array, time: float) -> None:
        """Draw the clutter at `time` into `frame`, given the homography `scene_to_frame`."""
        self._draw_waves(frame, scene_to_frame, time)
        for box in transform_boxes(self._compute_whitecap_boxes(time), scene_to_frame):
            draw_polygons(frame, box, [(DIAMOND_OUTLINE, _WHITECAP_COLOUR)])
        self._draw_trees(frame, scene_to_frame, time)

    def _draw_waves(self, frame: Image, scene_to_frame: Array, time: float) -> None:
        periods_s, amplitudes = _WAVES[:, 2:].T
        angles = math.tau * time / periods_s
        weights = np.concatenate([amplitudes * np.cos(angles), -amplitudes * np.sin(angles)])
        texture = np.tensordot(weights.astype(np.float32), self._wave_basis, 1)
        texture_to_scene = np.array(
            [[_WAVE_TEXEL_PX, 0, 0], [0, _WAVE_TEXEL_PX, self._shoreline_y], [0, 0, 1]]
        )
        texture_to_frame = TO_INDEX @ scene_to_frame @ texture_to_scene @ np.linalg.inv(TO_INDEX)
        offsets = cv2.warpPerspective(texture, texture_to_frame, frame.shape[1::-1])
        cv2.add(frame, cv2.merge([offsets] * 3), frame, dtype=cv2.CV_8U)

    def _compute_whitecap_boxes(self, time: float) -> Array:
        """Each whitecap grows, drifts and shrinks for its lifetime, then restarts at a random position."""
        boxes = []
        for index in range(_WHITECAP_COUNT):
            cycle, age_fraction = divmod(time / _WHITECAP_LIFETIME_S + index / _WHITECAP_COUNT, 1)
            x, y, max_length = np.random.default_rng([self._seed, index, int(cycle)]).uniform(
                [0, self._shoreline_y + 20, _WHITECAP_LENGTH_RANGE[0]],
                [self._width, self._height, _WHITECAP_LENGTH_RANGE[1]],
            )
            length = max(max_length * math.sin(math.pi * age_fraction), 1)
            x += _WHITECAP_DRIFT_PX_PER_S * _WHITECAP_LIFETIME_S * age_fraction
            boxes.append((x - length / 2, y - length / 8, length, length / 4))
        return np.array(boxes)

    def _draw_trees(self, frame: Image, scene_to_frame: Array, time: float) -> None:
        gust = 0.6 + 0.4 * np.sin(math.tau * (time / _GUST_PERIOD_S - self._tree_boxes[:, 0] / self._width))
        leans = _MAX_TREE_LEAN * gust * np.sin(math.tau * time / self._tree_periods_s)
        frame_boxes = transform_boxes(self._tree_boxes, scene_to_frame)
        for box, lean, colour in zip(frame_boxes, leans, self._tree_colours, strict=True):
            crowns = _CROWN_OUTLINES.copy()
            crowns[..., 0] += lean * (1 - crowns[..., 1])
            draw_polygons(
                frame, box, [(_TRUNK_OUTLINE, _TRUNK_COLOUR), *((crown, colour) for crown in crowns)]
            )
