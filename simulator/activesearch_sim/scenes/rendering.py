"""Renders the frames of a simulated camera from a still, a panorama or a video."""

import math
import os
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Protocol, cast

import cv2
import numpy as np

from activesearch import images
from activesearch.errors import InputError
from activesearch.geometry import TO_INDEX, Array, Box, Image, Lens, Limits, Pose, wrap_angle
from activesearch.mesh import Mesh
from activesearch_sim.scenes.image_pyramid import ImagePyramid

VIDEO_SUFFIXES = frozenset({".avi", ".m4v", ".mkv", ".mov", ".mp4", ".mpg", ".ts", ".webm"})
BORDER_COLOUR = (128, 128, 128)
"""The colour of the directions that a still does not cover."""
PANORAMA_HFOV = 360
_MESH_STEP_PX = 8
_MIN_DEPTH = 1e-3
"""A point whose homogeneous coordinate is smaller counts as behind the image plane."""
_BOX_SAMPLE_FRACTIONS = np.array([[0.5, 0.5], [0, 0.5], [1, 0.5], [0.5, 0], [0.5, 1]])
"""The centre of a box, then the midpoints of its left, right, top and bottom sides."""
_FFMPEG_LOG_QUIET = -8
_MAX_SEQUENTIAL_DECODE_S = 2
"""A video frame that is further ahead is reached by seeking."""


class Scene(Protocol):
    """The surroundings of a camera mount. Scene pixels are those of its source image."""

    @property
    def focal(self) -> float:
        """Its resolution, in scene pixels per radian."""

    @property
    def limits(self) -> Limits:
        """The directions that it covers."""

    def render(self, lens: Lens, pose: Pose, time: float = 0.0) -> Image:
        """Return the frame of `lens` at `pose`, `time` seconds after the start of the scene."""

    def locate_box(self, lens: Lens, pose: Pose, box: Box) -> Box:
        """Convert `box` from the pixels of a frame at `pose` to scene pixels."""

    def to_pixels(self, pan: Array, tilt: Array) -> tuple[Array, Array]:
        """Convert directions to scene pixels."""

    def to_directions(self, x: Array, y: Array) -> tuple[Array, Array]:
        """Convert scene pixels to pan and tilt."""


def transform_boxes(boxes: Array, matrix: Array) -> Array:
    """Apply the homography `matrix` to the centres and side midpoints of `boxes`, shaped (n, 4).

    A box that lies behind the image plane becomes NaN.
    """
    points = boxes[:, None, :2] + _BOX_SAMPLE_FRACTIONS * boxes[:, None, 2:]
    homogeneous = points @ matrix[:, :2].T + matrix[:, 2]
    projected = homogeneous[..., :2] / np.where(homogeneous[..., 2:] > 1e-12, homogeneous[..., 2:], np.nan)
    sizes = np.linalg.norm(projected[:, 1::2] - projected[:, 2::2], axis=-1)
    return np.hstack([projected[:, 0] - sizes / 2, sizes])


def check_pinhole_hfov(hfov: float) -> None:
    if not 1 <= hfov <= 150:
        raise InputError(f"hfov {hfov:g} is out of range; use 1 to 150, or 360 for a still panorama")


def _reuse_last_frame[Render: Callable[..., Image]](render: Render) -> Render:
    """Cache the last frame of a scene that does not change, since a camera at rest asks for it repeatedly."""

    def render_cached(scene: object, lens: Lens, pose: Pose, time: float = 0.0) -> Image:
        view, image = vars(scene).get("_last_frame", (None, None))
        if view != (lens, pose):
            image = render(scene, lens, pose, time)
            vars(scene)["_last_frame"] = (lens, pose), image
        return np.array(image)

    return cast(Render, render_cached)


class PinholeGeometry:
    """The geometry of a pinhole image centred on pan 0 and tilt 0. `lens` maps its scene pixels."""

    def __init__(self, width: int, height: int, hfov: float) -> None:
        check_pinhole_hfov(hfov)
        self.size = width, height
        self.lens = Lens(width, height, hfov)
        self.focal = self.lens.get_focal_length()
        half_hfov, half_vfov = (angle / 2 for angle in self.lens.get_fov())
        self.limits = Limits((-half_hfov, half_hfov), (-half_vfov, half_vfov), endless=False)
        self._projection = self.lens.compute_projection_matrix(Pose())

    def compute_homography(self, lens: Lens, pose: Pose) -> Array:
        """Return the matrix from the pixels of a frame at `pose` to scene pixels."""
        return np.asarray(self._projection @ np.linalg.inv(lens.compute_projection_matrix(pose)))

    def locate_box(self, lens: Lens, pose: Pose, box: Box) -> Box:
        x, y, width, height = transform_boxes(np.array([box], float), self.compute_homography(lens, pose))[
            0
        ].tolist()
        return x, y, width, height

    def to_pixels(self, pan: Array, tilt: Array) -> tuple[Array, Array]:
        return self.lens.to_pixels(Pose(), pan, tilt)

    def to_directions(self, x: Array, y: Array) -> tuple[Array, Array]:
        return self.lens.to_directions(Pose(), x, y)


class Still(PinholeGeometry):
    """A photograph that is `hfov` degrees wide."""

    def __init__(self, image: Image, hfov: float = 60.0) -> None:
        super().__init__(image.shape[1], image.shape[0], hfov)
        self.image = image
        self._pyramid = ImagePyramid(image)

    @_reuse_last_frame
    def render(self, lens: Lens, pose: Pose, time: float = 0.0) -> Image:
        frame_to_scene = self.compute_homography(lens, pose)
        width, height = lens.width, lens.height
        centre_and_corners = [
            [width / 2, height / 2, 1],
            [0, 0, 1],
            [width, 0, 1],
            [0, height, 1],
            [width, height, 1],
        ]
        points = np.array(centre_and_corners) @ frame_to_scene.T
        depths = points[:, 2]
        if depths.max() <= _MIN_DEPTH:
            return np.full((height, width, 3), BORDER_COLOUR, np.uint8)
        is_fully_ahead = depths.min() > _MIN_DEPTH
        top_left, bottom_right = np.zeros(2), np.array(self.size, float)
        if is_fully_ahead:
            corners = points[1:, :2] / points[1:, 2:]
            top_left, bottom_right = np.clip([corners.min(0), corners.max(0)], 0, bottom_right)
        # Away from its optical axis, a pinhole image has more pixels per degree.
        downscale = self.focal / lens.get_focal_length(pose.zoom) / max(depths[0], 0.7) ** 1.5
        region, scene_to_region = self._pyramid.extract_region(
            top_left, bottom_right, downscale, use_finer_level=pose.zoom == 1
        )
        frame = cv2.warpPerspective(
            region,
            scene_to_region @ frame_to_scene @ np.linalg.inv(TO_INDEX),
            (width, height),
            flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP,
            borderValue=BORDER_COLOUR,
        )
        if not is_fully_ahead:  # The homography mirrors the image into the directions behind it.
            depth_per_x, depth_per_y, depth_offset = frame_to_scene[2]
            pixel_depths = (
                depth_per_x * np.arange(width) + depth_per_y * np.arange(height)[:, None] + depth_offset
            )
            frame[pixel_depths <= _MIN_DEPTH] = BORDER_COLOUR
        return frame


class Panorama:
    """An equirectangular image that is 360° wide, with pan 0 and tilt 0 at its centre."""

    def __init__(self, image: Image) -> None:
        height, width = image.shape[:2]
        if height > 0.51 * width:
            raise InputError(
                f"a 360° panorama is at least twice as wide as it is tall, but this is {width}×{height}"
            )
        self.image, self.size = image, (width, height)
        self.focal = width / (2 * math.pi)
        self._pixels_per_degree = width / 360
        max_tilt = min(height / self._pixels_per_degree / 2, Limits().tilt[1])
        self.limits = Limits(tilt=(-max_tilt, max_tilt))
        self._pyramid = ImagePyramid(image)

    @_reuse_last_frame
    def render(self, lens: Lens, pose: Pose, time: float = 0.0) -> Image:
        focal_length = lens.get_focal_length(pose.zoom)
        # Directions vary smoothly away from the poles, so there they are interpolated from a coarse mesh.
        half_diagonal_deg = math.degrees(math.atan(math.hypot(lens.width, lens.height) / 2 / focal_length))
        is_near_pole = abs(pose.tilt) + 1.3 * half_diagonal_deg >= 90
        mesh = Mesh(lens.width, lens.height, 1 if is_near_pole else _MESH_STEP_PX)
        pan, tilt = lens.to_directions(Pose(0, pose.tilt, pose.zoom), mesh.xs, mesh.ys[:, None])
        points = np.dstack(self.to_pixels(pan + wrap_angle(pose.pan), tilt))
        region, scene_to_region = self._pyramid.extract_region(
            points.min((0, 1)),
            points.max((0, 1)),
            self.focal / focal_length,
            use_finer_level=False,
            wraps_x=True,
        )
        pixel_map = mesh.interpolate(points * scene_to_region.diagonal()[:2] + scene_to_region[:2, 2])
        return cv2.remap(region, pixel_map, None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)

    def locate_box(self, lens: Lens, pose: Pose, box: Box) -> Box:
        pan, tilt, width_deg, height_deg = lens.to_angular_box(pose, box)
        width = width_deg * self._pixels_per_degree / math.cos(math.radians(tilt))
        height = height_deg * self._pixels_per_degree
        x, y = self.to_pixels(np.array(pan), np.array(tilt))
        return float(x) - width / 2, float(y) - height / 2, width, height

    def to_pixels(self, pan: Array, tilt: Array) -> tuple[Array, Array]:
        return (pan + 180) * self._pixels_per_degree, len(self.image) / 2 - tilt * self._pixels_per_degree

    def to_directions(self, x: Array, y: Array) -> tuple[Array, Array]:
        pan, tilt = np.broadcast_arrays(
            x / self._pixels_per_degree - 180, (len(self.image) / 2 - y) / self._pixels_per_degree
        )
        return pan, tilt


class Recording(PinholeGeometry, ABC):
    """Frames from a fixed camera that is `hfov` degrees wide, played in a loop."""

    def __init__(self, first_image: Image, fps: float, frame_count: int, hfov: float) -> None:
        super().__init__(first_image.shape[1], first_image.shape[0], hfov)
        self.fps, self.frame_count = fps, frame_count
        self._frame_index, self._still = 0, Still(first_image, hfov)
        self._lock = threading.Lock()

    @property
    def duration_s(self) -> float:
        return self.frame_count / self.fps

    def get_frame_index(self, time: float) -> int:
        """Return the zero-based index of the frame that is shown at `time` seconds."""
        return int(time * self.fps + 1e-6) % self.frame_count

    def render(self, lens: Lens, pose: Pose, time: float = 0.0) -> Image:
        frame_index = self.get_frame_index(time)
        with self._lock:
            if frame_index != self._frame_index:
                image = self._decode_frame(frame_index)
                self._frame_index = frame_index
                if image is not None:
                    self._still = Still(image, self.lens.hfov)
            still = self._still
        return still.render(lens, pose)

    @abstractmethod
    def _decode_frame(self, frame_index: int) -> Image | None:
        """Return the frame at `frame_index`, or None to keep showing the current one."""


def _open_video_capture(path: Path) -> cv2.VideoCapture:
    """Open `path` without the lines that OpenCV and FFmpeg log to standard error for an invalid file."""
    os.environ.setdefault("OPENCV_FFMPEG_LOGLEVEL", str(_FFMPEG_LOG_QUIET))
    log_level = cv2.utils.logging.getLogLevel()
    cv2.utils.logging.setLogLevel(cv2.utils.logging.LOG_LEVEL_SILENT)
    try:
        return cv2.VideoCapture(str(path.resolve()), cv2.CAP_FFMPEG)
    finally:
        cv2.utils.logging.setLogLevel(log_level)


class Video(Recording):
    """A video file."""

    def __init__(self, path: Path | str, hfov: float = 60.0) -> None:
        if not Path(path).is_file():
            raise InputError(f"{path}: no such file")
        self._capture = _open_video_capture(Path(path))
        fps = self._capture.get(cv2.CAP_PROP_FPS)
        frame_count = int(self._capture.get(cv2.CAP_PROP_FRAME_COUNT))
        is_decoded, image = self._capture.read()
        if not is_decoded or fps <= 0 or frame_count <= 0:
            raise InputError(f"{path}: not a video that can be played")
        super().__init__(image, fps, frame_count, hfov)

    def _decode_frame(self, frame_index: int) -> Image | None:
        """Return None past the real end, since a container may overstate its length."""
        advance = frame_index - self._frame_index
        if 0 < advance <= _MAX_SEQUENTIAL_DECODE_S * self.fps:
            for _ in range(advance - 1):
                self._capture.grab()
        else:
            self._capture.set(cv2.CAP_PROP_POS_FRAMES, frame_index)
        is_decoded, image = self._capture.read()
        return image if is_decoded else None


class ImageSequence(Recording):
    """One image file per frame."""

    def __init__(self, paths: Sequence[Path], fps: float, hfov: float = 60.0) -> None:
        super().__init__(images.read(paths[0]), fps, len(paths), hfov)
        self._paths = paths

    def _decode_frame(self, frame_index: int) -> Image:
        image = images.read(self._paths[frame_index])
        height, width = image.shape[:2]
        if (width, height) != self.size:
            raise InputError(
                f"{self._paths[frame_index]}: is {width}×{height}, "
                f"but the first frame is {self.lens.width}×{self.lens.height}"
            )
        return image


type SourceScene = Still | Panorama | Recording
"""A scene that is loaded from files."""


def load_image_scene(path: Path, hfov: float = 60.0) -> Still | Panorama:
    """Return the scene in an image file. With an `hfov` of 360 it is a panorama."""
    image = images.read(path)
    try:
        return Panorama(image) if hfov == PANORAMA_HFOV else Still(image, hfov)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def load_scene(path: Path, hfov: float = 60.0) -> Still | Panorama | Video:
    """Return the scene in an image or video file."""
    return Video(path, hfov) if path.suffix.lower() in VIDEO_SUFFIXES else load_image_scene(path, hfov)
