"""Renders the virtual camera's images, with lens distortion, defocus, noise and digital zoom."""

import math
from functools import lru_cache

import cv2
import numpy as np

from activesearch.geometry import Array, Image, Lens, Pose
from activesearch.mesh import Mesh
from activesearch_sim.device.head import Head
from activesearch_sim.scenes.rendering import Scene

_MAX_BLUR_SIGMA = 1 / 200
"""In frame widths."""
_MIN_BLUR_SIGMA_PX = 0.25
_MIN_DISTORTION_PX = 0.1
_MESH_SPACING_PX = 8
_NOISE_PADDING_PX = 32
"""Each image takes its noise from a random offset in one array that is larger by this much."""
_ANAMORPHIC_WIDTH_FRACTION = 0.82


class Sensor:
    """It is not thread-safe."""

    def __init__(self, scene: Scene, head: Head, now: float) -> None:
        self._scene, self._head, self._creation_time = scene, head, now
        spec = self._spec = head.spec
        self._rng = np.random.default_rng(spec.seed)
        self._centre_offset_px = [round(fraction * spec.width) for fraction in spec.centre]
        self._focal_px = Lens(spec.width, spec.height, spec.hfov).get_focal_length()
        noise_shape = spec.height + _NOISE_PADDING_PX, spec.width + _NOISE_PADDING_PX, 3
        self._noise = self._rng.normal(0, spec.noise, noise_shape).round().astype(np.int8)
        self._get_optical_image = lru_cache(maxsize=1)(self._render_optical_image)
        self._get_distortion_map = lru_cache(maxsize=1)(self._build_distortion_map)
        self.size = spec.width, spec.height
        """The (width, height) of the output images."""
        if "odd-profiles" in spec.quirks:
            self.size = 2 * round(spec.width * _ANAMORPHIC_WIDTH_FRACTION / 2), spec.height
        self.frozen_image: Image | None = None
        """If set, `render_image` always returns it, which simulates a hung encoder."""

    def undistort_pixels(self, x: Array, y: Array, zoom: float) -> tuple[Array, Array]:
        """Convert pixels of the square-pixel image to pinhole pixels, relative to the optical axis."""
        x = x - self._spec.width / 2 - self._centre_offset_px[0]
        y = y - self._spec.height / 2 - self._centre_offset_px[1]
        gain = 1 + self._spec.barrel * (x * x + y * y) / (self._focal_px * zoom) ** 2
        return x * gain, y * gain

    def render_image(self, time: float) -> Image:
        """Return the image that the sensor records at `time`."""
        if self.frozen_image is not None:
            return self.frozen_image
        spec, head = self._spec, self._head
        freeze_time = head.get_move_start_time(time) if "frozen-moves" in spec.quirks else None
        if freeze_time is not None:
            time = freeze_time - 1e-6
        optical_zoom, digital_zoom = spec.compute_magnifications(head.get_true_position(time).zoom)
        is_animated = getattr(self._scene, "is_animated", hasattr(self._scene, "fps"))
        scene_time = time - self._creation_time if is_animated else 0.0
        image = self._get_optical_image(head.get_pose(time)._replace(zoom=optical_zoom), scene_time)
        if (sigma_px := head.get_blur(time) * _MAX_BLUR_SIGMA * spec.width) > _MIN_BLUR_SIGMA_PX:
            kernel_size = 2 * math.ceil(2 * sigma_px) + 1
            image = cv2.GaussianBlur(image, (kernel_size, kernel_size), sigma_px)
        top, left = self._rng.integers(_NOISE_PADDING_PX, size=2) if freeze_time is None else (0, 0)
        image = cv2.add(
            image, self._noise[top : top + spec.height, left : left + spec.width], dtype=cv2.CV_8U
        )
        if digital_zoom > 1:
            offset_x, offset_y = self._centre_offset_px
            centre = spec.width / 2 + offset_x - 0.5, spec.height / 2 + offset_y - 0.5
            matrix = cv2.getRotationMatrix2D(centre, 0, digital_zoom)
            image = cv2.warpAffine(image, matrix, (spec.width, spec.height), flags=cv2.INTER_CUBIC)
        if self.size[0] != spec.width:
            image = cv2.resize(image, self.size, interpolation=cv2.INTER_AREA)
        return image

    def _render_optical_image(self, pose: Pose, scene_time: float) -> Image:
        """Render a pinhole image centred on the optical axis, and distort or crop it to the sensor."""
        spec, (offset_x, offset_y) = self._spec, self._centre_offset_px
        corners = self.undistort_pixels(np.array([0, spec.width]), np.array([0, spec.height]), pose.zoom)
        is_distorted = abs(corners[0][0]) - spec.width / 2 - offset_x > _MIN_DISTORTION_PX
        half_width, half_height = (math.ceil(abs(axis).max()) + 2 * is_distorted for axis in corners)
        lens = Lens(2 * half_width, 2 * half_height, 2 * math.degrees(math.atan(half_width / self._focal_px)))
        image = self._scene.render(lens, pose, scene_time)
        if is_distorted:
            distortion_map = self._get_distortion_map(pose.zoom, half_width, half_height)
            return np.asarray(cv2.remap(image, distortion_map, None, cv2.INTER_LINEAR))
        left, top = half_width - spec.width // 2 - offset_x, half_height - spec.height // 2 - offset_y
        return image[top : top + spec.height, left : left + spec.width]

    def _build_distortion_map(self, zoom: float, half_width: int, half_height: int) -> Array:
        mesh = Mesh(self._spec.width, self._spec.height, _MESH_SPACING_PX)
        x, y = self.undistort_pixels(*np.meshgrid(mesh.xs, mesh.ys), zoom)
        return mesh.interpolate(np.dstack([x + half_width, y + half_height]) - 0.5).copy()
