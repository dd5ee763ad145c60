"""A snapshot of the privacy zones, and the functions that mask them in a frame."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

import cv2
import numpy as np
from numpy.typing import ArrayLike

from activesearch.camera.landmarks import Landmarks
from activesearch.camera.protocol import Frame
from activesearch.geometry import Array, Lens, Pose, Rig, to_angles
from activesearch.zones.zone import Zone, filter_by_kind, is_inside_any

_AIM_ERROR_SIGMAS = 6.0
"""A Gaussian aim error exceeds this many standard deviations once in 65 million looks."""
_ZOOM_ERROR_FRACTION = 0.03
"""The zoom curve's error, as a fraction of a pixel's distance from the frame's centre."""
_MASK_CELL_PX = 8
_INPAINT_WIDTH_PX = 80
_INPAINT_RADIUS_PX = 2

type DirectionTransform = Callable[[str, float, float], tuple[float, float] | None]
"""Converts (calibration id, pan, tilt) to the current calibration, or returns None if it cannot."""


@dataclass(frozen=True)
class PrivacyZones:
    """An immutable snapshot. Two snapshots are equal if they mask the same directions."""

    zones: tuple[Zone, ...] = ()
    margin_deg: float = 0.0
    """The width of the border around each zone that is private too."""
    calibration_id: str = ""
    """The calibration that `zones` are in."""
    confirmation_reason: str = ""
    """Why the zones' position is unknown, if it is. Every direction then counts as private."""
    transform: DirectionTransform | None = field(default=None, compare=False, repr=False)

    @property
    def is_active(self) -> bool:
        """Whether any direction is private."""
        return bool(self.zones or self.confirmation_reason)

    def convert_direction(self, calibration_id: str, pan: float, tilt: float) -> tuple[float, float] | None:
        """Convert a direction of `calibration_id` to the zones' calibration. Return None if impossible."""
        if calibration_id == self.calibration_id:
            return pan, tilt
        return self.transform(calibration_id, pan, tilt) if self.transform else None

    def is_private(
        self, calibration_id: str, pan: ArrayLike, tilt: ArrayLike, radius_deg: ArrayLike = 0.0
    ) -> Array:
        """Return whether a disc of `radius_deg` around each direction touches a zone or its margin.

        The directions are in `calibration_id`. One that cannot be converted is private.
        """
        pans, tilts = np.broadcast_arrays(np.asarray(pan, float), np.asarray(tilt, float))
        if self.confirmation_reason or not self.zones:
            return np.full(pans.shape, bool(self.confirmation_reason))
        if calibration_id != self.calibration_id:
            converted = [
                self.convert_direction(calibration_id, *direction) or (np.nan, np.nan)
                for direction in zip(pans.ravel().tolist(), tilts.ravel().tolist(), strict=True)
            ]
            pans, tilts = np.reshape(converted, (-1, 2)).T.reshape(2, *pans.shape)
        is_unknown = ~np.isfinite(pans + tilts)
        is_touching = is_inside_any(self.zones, pans, tilts, np.add(radius_deg, self.margin_deg))
        return np.asarray(is_unknown | is_touching)

    def filter_landmarks(self, calibration_id: str, landmarks: Landmarks, support_deg: float) -> Landmarks:
        """Return the landmarks whose descriptors, of radius `support_deg`, include no private pixel."""
        return landmarks.select(~self.is_private(calibration_id, *to_angles(landmarks.rays), support_deg))


def compute_privacy_margin(rig: Rig, pose_error_bound_deg: float, extra_margin_deg: float) -> float:
    """Return the degrees by which privacy zones are enlarged to cover the error of a frame's pose."""
    return extra_margin_deg + max(_AIM_ERROR_SIGMAS * rig.aim_error, math.sqrt(2) * pose_error_bound_deg)


def compute_privacy_mask(zones: Sequence[Zone], lens: Lens, pose: Pose, margin_deg: float) -> Array | None:
    """Return a boolean image of the pixels at `pose` that may show a privacy zone, or None if none may."""
    privacy_zones = filter_by_kind(zones, "privacy")
    if not privacy_zones:
        return None
    x, y = _compute_cell_centres(lens.width), _compute_cell_centres(lens.height)[:, None]
    # A cell is tested at its centre, so the tolerance covers its corners, blur and the zoom curve's error.
    tolerance_px = _MASK_CELL_PX + _ZOOM_ERROR_FRACTION * np.hypot(x - lens.width / 2, y - lens.height / 2)
    cell_margins_deg = margin_deg + np.degrees(tolerance_px / lens.get_focal_length(pose.zoom))
    is_private_cell = is_inside_any(privacy_zones, *lens.to_directions(pose, x, y), cell_margins_deg)
    if not is_private_cell.any():
        return None
    return is_private_cell.repeat(_MASK_CELL_PX, 0).repeat(_MASK_CELL_PX, 1)[: lens.height, : lens.width]


def _compute_cell_centres(length_px: int) -> Array:
    return np.asarray((np.arange(math.ceil(length_px / _MASK_CELL_PX)) + 0.5) * _MASK_CELL_PX)


def apply_mask(frame: Frame, mask: Array | None) -> Frame:
    """Return `frame` with the pixels in `mask` set to black."""
    if mask is None:
        return frame
    return replace(frame, image=cv2.bitwise_and(frame.image, frame.image, mask=(~mask).view(np.uint8)))


def inpaint_mask(frame: Frame, mask: Array | None) -> Frame:
    """Return `frame` with `mask` filled from its surroundings, since a hard edge would be salient."""
    if mask is None:
        return frame
    height, width = frame.image.shape[:2]
    small_size = _INPAINT_WIDTH_PX, max(_INPAINT_WIDTH_PX * height // width, 1)
    small_image = cv2.resize(frame.image, small_size, interpolation=cv2.INTER_AREA)
    small_mask = cv2.resize(mask * np.uint8(255), small_size, interpolation=cv2.INTER_AREA)
    inpainted = cv2.inpaint(small_image, small_mask, _INPAINT_RADIUS_PX, cv2.INPAINT_TELEA)
    filled = np.where(mask[..., None], cv2.resize(inpainted, (width, height)), frame.image)
    return replace(frame, image=filled)
