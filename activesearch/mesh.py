"""Interpolates a smooth per-pixel map, such as the pixels' directions, from a coarse mesh of points."""

import math

import cv2
import numpy as np

from activesearch.geometry import Array


class Mesh:
    """Points `step` pixels apart, at columns `xs` and rows `ys`, including a border outside the image."""

    def __init__(self, width: int, height: int, step: int) -> None:
        self._width, self._height, self._step = width, height, step
        self.xs, self.ys = (
            (np.arange(-1, math.ceil(length / step) + 1) + 0.5) * step for length in (width, height)
        )

    def interpolate(self, coarse: Array) -> Array:
        """Return float32 values per pixel, from `coarse` values per point, as (rows, columns, channels)."""
        step = self._step
        fine = cv2.resize(coarse.astype(np.float32), None, fx=step, fy=step)
        return fine[step : step + self._height, step : step + self._width]
