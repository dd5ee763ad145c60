"""Poses, lenses, and the mapping between pixels and directions.

Axes, signs and units, for the whole project:

- Angles are degrees. Pan is positive to the right and tilt is positive up, with 0 on the horizon.
  The head pans, then tilts, so a frame never rolls.
- Zoom is focal length over the widest focal length, so it starts at 1.
- Pixels are continuous, x to the right and y down from the top-left corner of the image. The centre of the
  first pixel is (0.5, 0.5). A box is (x, y, width, height).
- A ray is (right, up, forward) for a camera at pan 0 and tilt 0.
- Images are height × width × 3 arrays of 8-bit BGR.
"""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

type Array = NDArray[Any]
type Image = NDArray[Any]
type Box = tuple[float, float, float, float]

TO_INDEX = np.array([[1, 0, -0.5], [0, 1, -0.5], [0, 0, 1]])
"""Maps continuous pixel coordinates to OpenCV's, in which the first pixel's centre is (0, 0)."""


class Pose(NamedTuple):
    """A camera's direction in degrees, and its zoom."""

    pan: float = 0.0
    tilt: float = 0.0
    zoom: float = 1.0


class AngularBox(NamedTuple):
    """The direction of an object's centre and its angular extent, in degrees."""

    pan: float
    tilt: float
    width: float
    height: float

    @property
    def size(self) -> float:
        """The longer side, in degrees."""
        return max(self.width, self.height)


def wrap_angle(degrees: Any) -> Any:
    """Return an angle, or an array of angles, wrapped to [-180, 180)."""
    return (degrees + 180.0) % 360.0 - 180.0


def to_rays(pan: ArrayLike, tilt: ArrayLike) -> Array:
    """Convert directions to unit rays, shaped (..., 3)."""
    pan_rad, tilt_rad = np.broadcast_arrays(np.radians(pan), np.radians(tilt))
    cos_tilt = np.cos(tilt_rad)
    return np.stack([cos_tilt * np.sin(pan_rad), np.sin(tilt_rad), cos_tilt * np.cos(pan_rad)], axis=-1)


def to_angles(rays: Array) -> tuple[Array, Array]:
    """Return the pan and tilt of `rays`, which may have any length."""
    right, up, forward = np.moveaxis(rays, -1, 0)
    return np.degrees(np.arctan2(right, forward)), np.degrees(np.arctan2(up, np.hypot(right, forward)))


def compute_separation(pan_a: ArrayLike, tilt_a: ArrayLike, pan_b: ArrayLike, tilt_b: ArrayLike) -> Array:
    """Return the great-circle angle between two directions, in degrees. Arrays broadcast."""
    chord = np.linalg.norm(to_rays(pan_a, tilt_a) - to_rays(pan_b, tilt_b), axis=-1)
    return np.asarray(np.degrees(2 * np.arcsin(np.minimum(chord / 2, 1))))


def compute_offset(origin: Array, target: Array) -> Array:
    """Return the degrees right and up from one (pan, tilt) to another nearby. Arrays broadcast."""
    offset = np.asarray(target - origin, float)
    offset[..., 0] = wrap_angle(offset[..., 0]) * np.cos(np.radians(origin[..., 1]))
    return offset


def add_offset(origin: Array, offset: Array) -> Array:
    """Return the (pan, tilt) that lies `offset` degrees right and up of `origin`. Arrays broadcast."""
    pan = origin[..., 0] + offset[..., 0] / np.maximum(np.cos(np.radians(origin[..., 1])), 1e-3)
    return np.stack([wrap_angle(pan), origin[..., 1] + offset[..., 1]], axis=-1)


def compute_rotation_matrix(pose: Pose) -> Array:
    """Return the matrix that rotates a ray from the axes of a camera at `pose` to the mount's axes."""
    sin_pan, cos_pan = math.sin(math.radians(pose.pan)), math.cos(math.radians(pose.pan))
    sin_tilt, cos_tilt = math.sin(math.radians(pose.tilt)), math.cos(math.radians(pose.tilt))
    return np.array(
        [
            [cos_pan, -sin_pan * sin_tilt, sin_pan * cos_tilt],
            [0, cos_tilt, sin_tilt],
            [-sin_pan, -cos_pan * sin_tilt, cos_pan * cos_tilt],
        ]
    )


@dataclass(frozen=True)
class Lens:
    """A pinhole camera with square pixels. `hfov` is its horizontal field of view at zoom 1, in degrees."""

    width: int
    height: int
    hfov: float
    max_zoom: float = 1.0

    def get_focal_length(self, zoom: float = 1.0) -> float:
        """Return the focal length at `zoom`, in pixels."""
        return zoom * self.width / 2 / math.tan(math.radians(self.hfov / 2))

    def get_fov(self, zoom: float = 1.0) -> tuple[float, float]:
        """Return the horizontal and vertical fields of view at `zoom`, in degrees."""
        focal_length = self.get_focal_length(zoom)
        hfov = 2 * math.degrees(math.atan(self.width / (2 * focal_length)))
        vfov = 2 * math.degrees(math.atan(self.height / (2 * focal_length)))
        return hfov, vfov

    def compute_projection_matrix(self, pose: Pose) -> Array:
        """Return the matrix that projects a ray to homogeneous pixel coordinates in the frame at `pose`."""
        focal_px = self.get_focal_length(pose.zoom)
        intrinsic = np.array([[focal_px, 0, self.width / 2], [0, -focal_px, self.height / 2], [0, 0, 1]])
        return np.asarray(intrinsic @ compute_rotation_matrix(pose).T)

    def to_rays(self, pose: Pose, x: ArrayLike, y: ArrayLike) -> Array:
        """Return the rays through pixels of the frame at `pose`, shaped (..., 3) and not normalised."""
        pixels = np.stack(np.broadcast_arrays(x, y, 1.0), axis=-1)
        return np.asarray(pixels @ np.linalg.inv(self.compute_projection_matrix(pose)).T)

    def to_directions(self, pose: Pose, x: ArrayLike, y: ArrayLike) -> tuple[Array, Array]:
        """Return the pan and tilt of pixels of the frame at `pose`."""
        return to_angles(self.to_rays(pose, x, y))

    def to_pixels(self, pose: Pose, pan: ArrayLike, tilt: ArrayLike) -> tuple[Array, Array]:
        """Project directions to (x, y) in the frame at `pose`, or to NaN if they are behind the camera.

        The fields of `pose` may be arrays, which broadcast.
        """
        pan_rad, tilt_rad = np.radians(np.subtract(pan, pose.pan)), np.radians(tilt)
        sin_pose_tilt, cos_pose_tilt = np.sin(np.radians(pose.tilt)), np.cos(np.radians(pose.tilt))
        horizontal_forward = np.cos(tilt_rad) * np.cos(pan_rad)
        forward = np.sin(tilt_rad) * sin_pose_tilt + horizontal_forward * cos_pose_tilt
        scale = self.get_focal_length(pose.zoom) / np.where(forward > 1e-9, forward, np.nan)
        right = np.cos(tilt_rad) * np.sin(pan_rad)
        up = np.sin(tilt_rad) * cos_pose_tilt - horizontal_forward * sin_pose_tilt
        return self.width / 2 + right * scale, self.height / 2 - up * scale

    def contains_direction(
        self, pose: Pose, pan: ArrayLike, tilt: ArrayLike, margin_deg: float = 0.0
    ) -> Array:
        """Return whether directions lie in the frame at `pose`, at least `margin_deg` from its edge."""
        x, y = self.to_pixels(pose, pan, tilt)
        margin_px = self.get_focal_length(pose.zoom) * math.radians(margin_deg)
        is_inside_x = abs(x - self.width / 2) <= self.width / 2 - margin_px
        is_inside_y = abs(y - self.height / 2) <= self.height / 2 - margin_px
        return np.asarray(is_inside_x & is_inside_y)

    def to_angular_box(self, pose: Pose, box: Box) -> AngularBox:
        """Convert a pixel `box` in the frame at `pose` to an angular box."""
        x, y, width, height = box
        centre_x, centre_y = x + width / 2, y + height / 2
        # The centre, then the midpoints of the left, right, top and bottom sides.
        xs = np.array([centre_x, x, x + width, centre_x, centre_x])
        ys = np.array([centre_y, centre_y, centre_y, y, y + height])
        pan, tilt = self.to_directions(pose, xs, ys)
        width_deg, height_deg = compute_separation(pan[1::2], tilt[1::2], pan[2::2], tilt[2::2])
        return AngularBox(float(pan[0]), float(tilt[0]), float(width_deg), float(height_deg))

    def to_pixel_box(self, pose: Pose, angular_box: AngularBox) -> Box:
        """Convert `angular_box` to pixels. This inverts `to_angular_box` for boxes of a few degrees."""
        x, y = (float(value) for value in self.to_pixels(pose, angular_box.pan, angular_box.tilt))
        one_pixel = self.to_angular_box(pose, (x - 0.5, y - 0.5, 1.0, 1.0))
        width, height = angular_box.width / one_pixel.width, angular_box.height / one_pixel.height
        return x - width / 2, y - height / 2, width, height


@dataclass(frozen=True)
class Limits:
    """A head's (min, max) pan and tilt. Only an `endless` head can pan across the ends of its range."""

    pan: tuple[float, float] = (-180.0, 180.0)
    tilt: tuple[float, float] = (-87.0, 87.0)
    endless: bool = True

    def clamp_pan(self, pan: Any) -> Any:
        """Return the angle within the pan range that is nearest to `pan`, which may be an array."""
        middle = (self.pan[0] + self.pan[1]) / 2
        return np.clip(middle + wrap_angle(pan - middle), *self.pan)

    def clamp(self, pose: Pose) -> Pose:
        """Return the pose within the limits that is nearest to `pose`, at the same zoom."""
        tilt = min(max(pose.tilt, self.tilt[0]), self.tilt[1])
        return Pose(float(self.clamp_pan(pose.pan)), tilt, pose.zoom)

    def compute_pan_travel(self, start: Any, end: Any) -> Any:
        """Return the degrees that the pan motor turns from `start` to `end`. Arrays broadcast."""
        return abs(wrap_angle(end - start) if self.endless else self.clamp_pan(end) - self.clamp_pan(start))


@dataclass(frozen=True)
class Timing:
    """The time model of a look: `dwell_s` plus the travel time of the slowest axis."""

    pan_speed: float
    """In degrees per second."""
    tilt_speed: float
    """In degrees per second."""
    zoom_s_per_log: float
    """Seconds to change the focal length by a factor of e."""
    dwell_s: float
    """The sum of the command latency, focus time and stream delay."""
    frame_interval_s: float = 0.2
    """The time between the frames that are read while the head is at rest."""

    def compute_look_time(self, limits: Limits, start: Any, end: Any) -> Any:
        """Return the seconds from pose `start` to a usable frame at pose `end`. Arrays broadcast."""
        pan_s = limits.compute_pan_travel(start[0], end[0]) / self.pan_speed
        tilt_s = abs(end[1] - start[1]) / self.tilt_speed
        zoom_s = abs(np.log(end[2] / start[2])) * self.zoom_s_per_log
        return self.dwell_s + np.maximum(np.maximum(pan_s, tilt_s), zoom_s)


@dataclass(frozen=True)
class Rig:
    """The planner's model of a camera."""

    lens: Lens
    timing: Timing
    limits: Limits = Limits()
    aim_error: float = 0.0
    """The standard deviation of the pointing error per axis, in degrees."""

    def clamp(self, pose: Pose) -> Pose:
        """Return the pose nearest to `pose` within the limits of the head and the lens."""
        return self.limits.clamp(pose)._replace(zoom=min(max(pose.zoom, 1.0), self.lens.max_zoom))

    def compute_look_time(self, start: Any, end: Any) -> Any:
        """Return the seconds from pose `start` to a usable frame at pose `end`. Arrays broadcast."""
        return self.timing.compute_look_time(self.limits, start, end)


def compute_angular_distance(a: Pose, b: Pose) -> float:
    """Return the angle between the directions of poses `a` and `b`, in degrees."""
    return float(compute_separation(a.pan, a.tilt, b.pan, b.tilt))
