"""The lens model of a real camera, and rectification of its images to the pinhole model `Lens`."""

import math
from collections.abc import Callable
from functools import cached_property

import cv2
import numpy as np
from pydantic import BaseModel, PositiveFloat, PositiveInt

from activesearch.geometry import Array, Image, Lens
from activesearch.mesh import Mesh

_MESH_SPACING_PX = 16
_UNDISTORT_ITERATIONS = 8
_CROP_TOLERANCE_RAD = math.radians(0.02)
"""An image is cropped instead of resampled if that displaces no pixel by more than this angle."""
_MIN_CROP_TOLERANCE, _MAX_CROP_TOLERANCE = 0.0008, 0.005
"""Bounds on that tolerance, in frame widths."""


class Optics(BaseModel, frozen=True, allow_inf_nan=False):
    """The intrinsics of a camera at zoom 1. The field names are keys of `calibration.json`."""

    width: PositiveInt
    height: PositiveInt
    focal: PositiveFloat
    """The focal length, in frame widths."""
    aspect: PositiveFloat = 1.0
    """The ratio of vertical to horizontal pixels per degree."""
    centre_x: float = 0.0
    centre_y: float = 0.0
    """The offset of the zoom centre, right of and below the image centre, in frame widths."""
    barrel: float = 0.0
    """Radial distortion: a point at radius r, in focal lengths, is undistorted to r (1 + barrel r²)."""
    roll: float = 0.0
    """The rotation of the sensor about the optical axis, in degrees."""

    def to_rays(self, points: Array, zoom: Array | float = 1.0) -> Array:
        """Return (n, 3) unit rays in camera axes for the (n, 2) sensor pixels `points`."""
        x, y = points[:, 0] / self.width, points[:, 1] / self.width
        right = x - 0.5 - self.centre_x
        up = (self.height / self.width / 2 + self.centre_y - y) / self.aspect
        # Image-plane coordinates are complex numbers, so that roll is a multiplication.
        normalised = (right + 1j * up) / (self.focal * zoom) * np.exp(1j * math.radians(self.roll))
        normalised *= 1 + self.barrel * abs(normalised) ** 2
        rays = np.stack([normalised.real, normalised.imag, np.ones(len(normalised))], 1)
        return np.asarray(rays / np.hypot(abs(normalised), 1)[:, None])

    def to_sensor_pixels(self, x: Array, y: Array, zoom: float) -> Array:
        """Return (..., 2) sensor pixels for the rectified pixels `x`, `y`, relative to the frame centre."""
        focal_px = self.focal * self.width * zoom
        undistorted = (x - 1j * y) / focal_px
        distorted = undistorted
        for _ in range(_UNDISTORT_ITERATIONS):
            distorted = undistorted / (1 + self.barrel * abs(distorted) ** 2)
        offset_px = distorted * focal_px * np.exp(-1j * math.radians(self.roll))
        sensor_x = self.width * (0.5 + self.centre_x) + offset_px.real
        sensor_y = self.height / 2 + self.centre_y * self.width - offset_px.imag * self.aspect
        return np.stack([sensor_x, sensor_y], -1)

    @cached_property
    def rectified_size(self) -> tuple[int, int]:
        """The largest (width, height) about the zoom centre that the sensor fills at every zoom."""
        sensor_half_size = np.array([self.width, self.height]) / 2
        centre_offset_px = np.abs([self.centre_x, self.centre_y]) * self.width
        half_size = (sensor_half_size - centre_offset_px) / [1, self.aspect]
        x, y = np.meshgrid([-1.0, 0, 1], [-1.0, 0, 1])
        for _ in range(4):
            border = np.concatenate(
                [self.to_sensor_pixels(x * half_size[0], y * half_size[1], zoom) for zoom in (1, 100)]
            )
            overshoot_px = (abs(border - sensor_half_size) - sensor_half_size).max((0, 1))
            half_size = half_size - np.maximum(overshoot_px, 0)
        return 2 * max(round(half_size[0]), 8), 2 * max(round(half_size[1]), 8)

    def build_lens(self, max_zoom: float = 1.0) -> Lens:
        """Return the pinhole model of the images that `rectify` returns."""
        width, height = self.rectified_size
        hfov = 2 * math.degrees(math.atan(width / 2 / self.focal / self.width))
        return Lens(width, height, hfov, max_zoom)

    def rectify(self, image: Image, zoom: float) -> Image:
        """Convert a sensor `image` at `zoom` to the pinhole model. If a crop suffices, only crop."""
        return self.build_rectifier(zoom)(image)

    def build_rectifier(self, zoom: float) -> Callable[[Image], Image]:
        """Return `rectify` for a fixed `zoom`, with its pixel map precomputed."""
        width, height = self.rectified_size
        mesh = Mesh(width, height, _MESH_SPACING_PX)
        x, y = np.meshgrid(mesh.xs - width / 2, mesh.ys - height / 2)
        sensor_pixels = self.to_sensor_pixels(x, y, zoom)
        offsets = sensor_pixels - np.dstack([x + width / 2, y + height / 2])
        crop_origin = np.clip(offsets.mean((0, 1)).round(), 0, [self.width - width, self.height - height])
        tolerance = min(
            max(_CROP_TOLERANCE_RAD * self.focal * zoom, _MIN_CROP_TOLERANCE), _MAX_CROP_TOLERANCE
        )
        if crop_origin.min() >= 0 and abs(offsets - crop_origin).max() < tolerance * self.width:
            left, top = crop_origin.astype(int)
            return lambda image: np.ascontiguousarray(image[top : top + height, left : left + width])
        pixel_map = mesh.interpolate(sensor_pixels - 0.5)
        return lambda image: cv2.remap(
            image, pixel_map, None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE
        )
